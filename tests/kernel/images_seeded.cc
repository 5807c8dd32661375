// Runs the ops on images on seeded arguments, and on damaged copies of the fuzzer's first inputs.
#include <filesystem>
#include <fstream>
#include <random>

#include "image_calls.h"

int main(int, char** arguments) {
  using namespace tfpp::testing;
  constexpr int kCalls = 1500, kDamages = 100;
  std::mt19937_64 random(0);
  std::string bytes(256, 0);
  for (int op = kFileOps; op < kImageOps; ++op) {
    int taken = 0;
    for (int round = 0; round < kCalls; ++round) {
      for (char& byte : bytes) byte = random();
      taken += run_image_op(op, bytes);
    }
    if (taken < kCalls / 4) return std::fprintf(stderr, "failed: op %d refused most calls\n", op);
  }

  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(arguments[1])) {
    std::ifstream stream(entry.path(), std::ios::binary);
    const int op = stream.get();
    const std::string file(std::istreambuf_iterator<char>(stream), {});
    if (!run_image_op(op, file)) return std::fprintf(stderr, "failed: a sound file was refused\n");
    random.seed(file.size());
    for (int round = 0; round < kDamages; ++round) {
      std::string damaged = file;
      // Most of the structure is near the start.
      const size_t reach = round % 2 ? file.size() : std::min<size_t>(file.size(), 64);
      for (int count = 0; count <= round % 3; ++count) damaged[random() % reach] = random();
      run_image_op(op, round % 5 ? damaged : damaged.substr(0, random() % reach));
    }
    ++files;
  }
  std::printf("%d calls of each op on images, and %d damaged files\n", kCalls, files * kDamages);
}
