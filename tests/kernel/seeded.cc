// Usage: seeded TOKENIZERS INPUTS THREADS
// Runs a folder of inputs on several threads at once, and compares vector with plain code.
#include <atomic>
#include <random>
#include <thread>

#include "one_input.h"

namespace tfpp::testing {

void compare_vector_with_plain_code() {
  std::mt19937 random(0);
  for (int round = 0; round < 2000; ++round) {
    ByteSet set;
    for (int count = round % 300; count > 0; --count) set.add(random());
    char text[256];
    for (int index = 0; index < 256; ++index) text[index] = char(round % 2 ? random() : index);
    std::array<uint64_t, 4> plain, best;
    mark_blocks_plain(text, 4, set, plain.data());
    best_mark_blocks()(text, 4, set, best.data());
    expect(plain == best, "vector code differs from plain code");
  }
}

}  // namespace tfpp::testing

int main(int count, char** arguments) {
  using namespace tfpp::testing;
  expect(count == 4, "usage: seeded TOKENIZERS INPUTS THREADS");
  compare_vector_with_plain_code();
  const auto tokenizers = read_folder(arguments[1]), inputs = read_folder(arguments[2]);
  expect(!tokenizers.empty() && !inputs.empty(), "nothing to run");
  std::atomic<size_t> next = 0;
  std::vector<std::thread> threads(std::stoi(arguments[3]));
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (size_t index; (index = next++) < inputs.size();) {
        run_input(tokenizers, inputs[index]);
        // Python may drop a tokenizer while other threads use it.
        if (index % 500 == 499) tfpp::SharedTokenizer::forget(std::to_string(index / 500));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::printf("%zu inputs on %zu tokenizers\n", inputs.size(), tokenizers.size());
}
