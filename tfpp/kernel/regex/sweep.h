// Finds all the matches of a pattern in a long text without a branch for each.
//
// Most matches end just where the automaton dies. So a second automaton starts the next attempt in
// that same step, and leaves its state at each byte, from which the marks are read. Where an
// attempt dies later than its match, it starts afresh all the same, and a Matcher mends that
// stretch.
#pragma once

#include <memory>

#include "regex/automaton.h"

namespace tfpp {

class Sweep {
 public:
  // For less text than this, a Matcher is faster.
  static constexpr size_t kLeastBytes = 24;

  struct Scratch {
    // The result: the first byte of each match, and every byte outside all matches.
    Marks starts, gaps;
    Marks failures;
    Buffer<char> symbols, states;
    Buffer<uint64_t> visits;
  };

  // Null for a pattern that looks behind, can match nothing, or has very many classes.
  static std::unique_ptr<Sweep> of(const Automaton& automaton);
  explicit Sweep(const Automaton& automaton);

  // `text` must lie in a Buffer.
  void run(std::string_view text, Scratch& scratch) const;

 private:
  // A symbol is a byte of the text, except that a wide character starts with this plus its class.
  static constexpr uint32_t kFirstWide = 0xC0, kMaxClasses = 0x100 - kFirstWide;
  static constexpr size_t kMaxStates = 256;

  std::string_view symbols_of(std::string_view text, Scratch& scratch) const;
  void record_states(std::string_view symbols, char* states) const;
  void mend(std::string_view text, Scratch& scratch) const;

  const Automaton& automaton_;
  // By class, then state. The edge's class stands for the later bytes of a character.
  std::vector<uint8_t> moves_;
  uint16_t row_of_symbol_[256] = {};
  ByteSet starting_, in_gap_, failed_, fails_at_end_;
};

}  // namespace tfpp
