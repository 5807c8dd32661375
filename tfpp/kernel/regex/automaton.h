// A regular expression that tokenizers/patterns/ has compiled to a deterministic automaton, and the
// general search for its matches. sweep.h has a faster search that suits most patterns.
#pragma once

#include <optional>
#include <vector>

#include "base/char_table.h"

namespace tfpp {

class Automaton {
 public:
  static constexpr uint32_t kDead = 0;

  struct Move {
    uint32_t state;
    bool has_matched;  // a match ends before the character
  };

  // With `on_bytes`, each byte is a character.
  Automaton(const Fields& fields, bool on_bytes);

  bool on_bytes() const { return on_bytes_; }
  bool looks_behind() const { return looks_behind_; }
  uint32_t class_count() const { return starts_.size(); }
  uint32_t state_count() const { return transitions_.size() >> class_bits_; }
  uint8_t edge_class() const { return class_count() - 1; }
  uint8_t class_of(uint32_t code) const { return classes_[code] ^ usual_class_; }
  uint32_t start_after(uint8_t before) const { return starts_[before]; }

  // The bytes at which a match can start, unless the pattern can match nothing.
  const std::optional<ByteSet>& first_bytes() const { return first_bytes_; }

  Move move(uint32_t state, uint8_t next) const {
    const uint32_t entry = transitions_[state << class_bits_ | next];
    return {entry >> 1, (entry & 1) != 0};
  }

  Char unit_at(std::string_view text, size_t at) const {
    return on_bytes_ ? Char{static_cast<uint8_t>(text[at]), 1} : char_at(text, at);
  }
  Char unit_before(std::string_view text, size_t end) const {
    return on_bytes_ ? unit_at(text, end - 1) : char_before(text, end);
  }

 private:
  void find_first_bytes(const std::vector<int32_t>& bounds, const std::vector<int32_t>& classes);

  std::optional<ByteSet> first_bytes_;
  std::vector<int32_t> starts_;
  std::vector<uint16_t> transitions_;
  // Holds how each class differs from that of unassigned code points, so that those take no room.
  CharTable<uint8_t> classes_;
  uint8_t usual_class_;
  int class_bits_ = 0;
  bool on_bytes_, looks_behind_;
};

// Finds matches in one text, from left to right.
//
// A pattern such as \s+$ can read far ahead only to fail, and then do so again from the next
// character, which takes quadratic time. Once that has cost a few passes over the text, the matcher
// records at regular positions which states it has been in. A search that reaches a recorded state
// stops: had that state led to a match, the search would be past this position by now.
class Matcher {
 public:
  static constexpr size_t kNone = SIZE_MAX;

  Matcher(const Automaton& automaton, std::string_view text, Buffer<uint64_t>& visits)
      : automaton_(automaton), text_(text), visits_(visits), scan_budget_(4 * text.size() + 256) {}

  // The end of the match that starts at `start`, or kNone. No call may start before an earlier
  // call's match ends.
  size_t match_end(size_t start) {
    return scan_budget_ < 0 ? scan<true>(start) : scan<false>(start);
  }

  // Calls `visit(begin, end)` for each match. An empty one does not count right after another.
  template <typename Visit>
  void for_each(Visit visit) {
    for (size_t at = 0, last_end = kNone;;) {
      const size_t end = match_end(at);
      if (end != kNone && end != last_end) visit(at, last_end = end);
      if (end != kNone && end > at) {
        at = end;
      } else if (at < text_.size()) {
        at += automaton_.unit_at(text_, at).size;
      } else {
        return;
      }
    }
  }

  // The same, given marks of the automaton's first bytes in which the text starts at `offset`.
  template <typename Visit>
  void for_each(const Marks& firsts, size_t offset, Visit visit) {
    const size_t size = text_.size();
    for (size_t at = 0; (at = firsts.next(offset + at, offset + size) - offset) < size;) {
      const size_t end = match_end(at);
      if (end != kNone) visit(at, end);
      at = end != kNone ? end : at + automaton_.unit_at(text_, at).size;
    }
  }

 private:
  template <bool kRecordsVisits>
  size_t scan(size_t start) {
    const Automaton& automaton = automaton_;
    uint32_t state =
        automaton.start_after(start > 0 && automaton.looks_behind()
                                  ? automaton.class_of(automaton.unit_before(text_, start).code)
                                  : automaton.edge_class());
    size_t at = start, end = kNone;
    for (;;) {
      if (at == text_.size()) {
        if (automaton.move(state, automaton.edge_class()).has_matched) end = at;
        break;
      }
      const Char next = automaton.unit_at(text_, at);
      const Automaton::Move move = automaton.move(state, automaton.class_of(next.code));
      if (move.has_matched) end = at;
      if ((state = move.state) == Automaton::kDead) break;
      const size_t before = std::exchange(at, at + next.size);
      if (kRecordsVisits && (before ^ at) >> spacing_bits_ && was_visited(at, state)) break;
    }
    if (!kRecordsVisits && (scan_budget_ -= at - (end == kNone ? start : end)) < 0)
      start_recording_visits();
    return end;
  }

  void start_recording_visits();
  bool was_visited(size_t at, uint32_t state);

  const Automaton& automaton_;
  const std::string_view text_;
  Buffer<uint64_t>& visits_;
  int64_t scan_budget_;
  int spacing_bits_ = 4;
};

}  // namespace tfpp
