// Usage: seeded TOKENIZERS INPUTS THREADS
// Runs a folder of inputs on several threads at once, and compares vector with plain code.
#include <atomic>
#include <random>
#include <thread>

#include "one_input.h"

namespace tfpp::testing {

// Aborts unless `work` gives the same result with each kind of vectors that this processor has.
template <typename Work>
void compare_vectors(Work work) {
  vectors_in_use = Vectors::kNone;
  const auto expected = work();
  for (const Vectors vectors : {Vectors::kAvx2, Vectors::kAvx512}) {
    if (vectors > best_vectors()) break;
    vectors_in_use = vectors;
    expect(work() == expected, "vector code differs from plain code");
  }
}

void compare_marks() {
  std::mt19937 random(0);
  for (int round = 0; round < 2000; ++round) {
    ByteSet set;
    for (int count = round % 300; count > 0; --count) set.add(random());
    char text[256];
    for (int index = 0; index < 256; ++index) text[index] = char(round % 2 ? random() : index);
    compare_vectors([&] {
      Marks marks;
      marks.mark({text, sizeof text}, set);
      return std::vector<uint64_t>(&marks.block(0), &marks.block(0) + marks.blocks());
    });
  }
}

// Each kind of code also reads what the others have left in the word cache.
void compare_tokens(const std::vector<std::string>& tokenizers,
                    const std::vector<std::string>& inputs) {
  for (size_t index = 0; index < inputs.size(); index += 5) {
    const size_t number = index / 5 % tokenizers.size();
    const auto tokenizer = SharedTokenizer::get(std::to_string(number), tokenizers[number]);
    if (is_refused(*tokenizer, {}, inputs[index], 1, "no unknown token")) continue;
    compare_vectors([&] { return tokens_of(*tokenizer, {}, inputs[index]); });
  }
}

}  // namespace tfpp::testing

int main(int count, char** arguments) {
  using namespace tfpp::testing;
  expect(count == 4, "usage: seeded TOKENIZERS INPUTS THREADS");
  const auto tokenizers = read_folder(arguments[1]), inputs = read_folder(arguments[2]);
  expect(!tokenizers.empty() && !inputs.empty(), "nothing to run");
  compare_marks();
  compare_tokens(tokenizers, inputs);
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
