// Finds all the matches of a pattern in two passes, with no branch for each and no backtracking.
//
// Where a match ends can depend on text far ahead: \s*\n takes a space only if a line end is still
// to come. So the first pass runs backward, and finds for each place the automaton's states from
// which a match will still be reached. The second runs forward. It ends a match just where the next
// character would lead out of those states, and starts another in the same step.
#pragma once

#include <memory>

#include "base/words.h"
#include "regex/automaton.h"
#include "regex/byte_machine.h"

namespace tfpp {

class Sweep {
 public:
  // For less text than this, a Matcher is faster.
  static constexpr size_t kLeastBytes = 24;

  struct Scratch {
    // The result: the first byte of each match and of each gap, and every byte of the gaps.
    Marks starts, gaps;
    Buffer<uint8_t> symbols, outlooks;
  };

  // Null for a pattern that looks behind, can match nothing, or has very many classes or states.
  static std::unique_ptr<Sweep> of(const Automaton& automaton);

  // Searches each word as a text of its own. The marks are on the words' stretch.
  void run(const Words& words, Scratch& scratch) const;

 private:
  // The first pass reads a symbol for each byte. ASCII stands for itself. Any other character is
  // kWide plus its class, then kLaterByte. A word's last character is kLast plus its class.
  static constexpr uint32_t kMaxClasses = 63;
  static constexpr uint32_t kLaterByte = 0x80, kWide = 0x81, kLast = kWide + kMaxClasses;

  class Builder;

  explicit Sweep(const Automaton& automaton) : automaton_(automaton) {}
  void write_symbols(const Words& words, Scratch& scratch) const;

  const Automaton& automaton_;
  ByteMachine backward_, forward_;
  ByteSet starting_, in_gap_;  // states of the second
  uint8_t as_last_[256] = {};
};

}  // namespace tfpp
