// Runs each op on rows on seeded arguments.
#include <random>

#include "row_calls.h"

int main() {
  using namespace tfpp::testing;
  constexpr int kCalls = 3000;
  std::mt19937_64 random(0);
  std::string bytes(4096, 0);
  for (int op = 0; op < kRowOps; ++op) {
    int taken = 0;
    for (int round = 0; round < kCalls; ++round) {
      for (size_t index = 0; index < bytes.size(); index += 8) {
        const uint64_t bits = random();
        std::memcpy(&bytes[index], &bits, 8);
      }
      taken += run_row_op(op, bytes);
    }
    if (taken < kCalls / 4) return std::fprintf(stderr, "failed: op %d refused most calls\n", op);
  }
  std::printf("%d calls of each op on rows\n", kCalls);
}
