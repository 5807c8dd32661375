// A small automaton that reads a sequence of bytes and writes down its state after each. sweep.h
// runs its two passes on these.
//
// Its table holds the states after each pair of bytes, so that one lookup advances by two.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/buffer.h"

namespace tfpp {

// With kIsBackward it runs from the end of the text to the start.
template <bool kIsBackward>
class ByteMachine {
 public:
  // Of symbols, and of states. The table then takes at most 4 MiB.
  static constexpr size_t kMaxCount = 128;

  ByteMachine() = default;
  // `moves[state][symbol]` is the next state.
  explicit ByteMachine(const std::vector<std::vector<uint8_t>>& moves)
      : row_of_pair_(moves[0].size() << 8) {
    for (size_t first = 0; first < moves[0].size(); ++first) {
      for (size_t second = 0; second < moves[0].size(); ++second) {
        row_of_pair_[pair_of(first, second)] = table_.size();
        for (const auto& row : moves) {
          table_.push_back(pair_of(row[first], moves[row[first]][second]));
        }
      }
    }
  }

  // Starts in state 0. `size` must be even.
  void run(const uint8_t* symbols, ptrdiff_t size, uint8_t* states) const {
    constexpr ptrdiff_t kStep = kIsBackward ? -2 : 2;
    const ptrdiff_t steps = size / 2, part = steps / kParts;
    if (kIsBackward) {
      symbols += size - 2;
      states += size - 2;
    }
    const uint16_t* const table = table_.data();
    const uint32_t* const rows = row_of_pair_.data();
    const auto after = [=](size_t state, ptrdiff_t step) {
      const uint16_t* row = table + rows[load<uint16_t>(symbols + kStep * step)];
      asm("" : "+r"(row));  // Keeps the compiler from making this sum wait for the state.
      return row[state];
    };
    const auto written = [=](ptrdiff_t step) { return load<uint16_t>(states + kStep * step); };
    const auto write = [=](ptrdiff_t step, uint16_t pair) {
      std::memcpy(states + kStep * step, &pair, sizeof pair);
      return second_of(pair);
    };
    // Each step waits for a load, so several parts of the text take turns, all from state 0.
    size_t current[kParts] = {};
    for (ptrdiff_t step = 0; step < part; ++step) {
#pragma GCC unroll 8
      for (ptrdiff_t index = 0; index < kParts; ++index) {
        current[index] = write(index * part + step, after(current[index], index * part + step));
      }
    }
    // Each then runs on into the next until the two agree, which mostly takes a step or two.
    for (ptrdiff_t index = 1, step = 0; index <= kParts; ++index) {
      if (step > index * part) continue;
      step = index * part;
      for (size_t state = step > 0 ? second_of(written(step - 1)) : 0; step < steps; ++step) {
        const uint16_t pair = after(state, step);
        if (step < kParts * part && written(step) == pair) break;
        state = write(step, pair);
      }
    }
  }

 private:
  static constexpr ptrdiff_t kParts = 6;

  // A pair is two bytes as they lie in memory.
  static uint16_t pair_of(size_t first, size_t second) {
    return kIsBackward ? first << 8 | second : second << 8 | first;
  }
  static size_t second_of(size_t pair) { return kIsBackward ? pair & 0xFF : pair >> 8; }

  std::vector<uint32_t> row_of_pair_;
  std::vector<uint16_t> table_;
};

}  // namespace tfpp
