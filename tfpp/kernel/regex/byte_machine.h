// A machine of up to 256 states that reads bytes and writes down its state after each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tfpp {

class ByteMachine {
 public:
  static constexpr size_t kMaxStates = 256;

  ByteMachine() = default;
  // `move(symbol, state)` gives the next state.
  template <typename Move>
  ByteMachine(size_t symbol_count, size_t state_count, Move move) : state_count_(state_count) {
    for (size_t symbol = 0; symbol < symbol_count; ++symbol) {
      for (size_t state = 0; state < state_count; ++state) moves_.push_back(move(symbol, state));
    }
  }

  // Starts in state 0. With a step of -1, both pointers are to the last of `size` bytes.
  template <ptrdiff_t kStep>
  void run(const uint8_t* symbols, ptrdiff_t size, uint8_t* states) const {
    const uint8_t* const moves = moves_.data();
    const size_t state_count = state_count_;
    const auto after = [=](size_t state, ptrdiff_t at) {
      const uint8_t* row = moves + symbols[kStep * at] * state_count;
      asm("" : "+r"(row));  // Keeps the compiler from making this sum wait for the state.
      return row[state];
    };
    // Each move waits for a load, so several parts of the text take turns, all from state 0.
    const ptrdiff_t part = size / kParts;
    size_t current[kParts] = {};
    for (ptrdiff_t at = 0; at < part; ++at) {
#pragma GCC unroll 8
      for (ptrdiff_t index = 0; index < kParts; ++index) {
        const ptrdiff_t place = index * part + at;
        states[kStep * place] = current[index] = after(current[index], place);
      }
    }
    // Each then runs on into the next until the two agree, which mostly takes a few bytes.
    for (ptrdiff_t index = 1, at = 0; index <= kParts; ++index) {
      if (at > index * part) continue;
      at = index * part;
      for (size_t state = at > 0 ? states[kStep * (at - 1)] : 0; at < size; ++at) {
        state = after(state, at);
        if (at < kParts * part && states[kStep * at] == state) break;
        states[kStep * at] = state;
      }
    }
  }

 private:
  static constexpr ptrdiff_t kParts = 8;

  size_t state_count_ = 0;
  std::vector<uint8_t> moves_;
};

}  // namespace tfpp
