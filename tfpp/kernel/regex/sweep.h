// Finds all the matches of a pattern in two passes, with no branch for each and no backtracking.
//
// Where a match ends can depend on text far ahead: \s*\n takes a space only if a line end is still
// to come. So the first pass runs backward, and finds for each place the "live" states, those from
// which a match will still be reached. The second runs forward. It ends a match just where the next
// character would lead out of those states, and starts another in the same step.
#pragma once

#include <memory>

#include "base/ascii_map.h"
#include "base/words.h"
#include "regex/automaton.h"
#include "regex/byte_machine.h"

namespace tfpp {

class Sweep {
 public:
  // For less text than this, a Matcher is faster.
  static constexpr size_t kMinBytes = 24;

  struct Scratch {
    // The result: the first byte of each match and of each gap, and every byte of the gaps.
    Marks starts, gaps;
    Buffer<uint8_t> symbols, backward_states;
  };

  // Null for a pattern that looks behind, can match nothing, or has very many classes or states.
  static std::unique_ptr<Sweep> of(const Automaton& automaton);

  // Searches each word as a text of its own. The marks are on the words' extent.
  void run(const Words& words, Scratch& scratch) const;

 private:
  // The first pass reads a symbol for each byte. A character's first byte tells its class, and
  // whether it is the last of a word.
  static constexpr uint8_t kLaterByte = 0;
  static uint8_t symbol_of(uint8_t char_class) { return 1 + 2 * char_class; }
  static uint8_t as_last(uint8_t symbol) { return symbol + 1; }

  static constexpr size_t kMaxCount = ByteMachine<true>::kMaxCount;

  class Builder;

  explicit Sweep(const Automaton& automaton) : automaton_(automaton) {}
  void write_symbols(const Words& words, Scratch& scratch) const;

  const Automaton& automaton_;
  AsciiMap ascii_symbols_;
  ByteMachine<true> backward_;
  ByteMachine<false> forward_;
  ByteSet starting_, in_gap_;  // states of the second
};

}  // namespace tfpp
