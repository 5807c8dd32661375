// What the hand-written split patterns in gpt2_pattern.h and patterns.cc share: the classes of
// characters, and the English contractions.
#pragma once

#include "base/char_table.h"

namespace tfpp {

struct PatternClasses {
  enum Class : uint8_t { kLetter = 1, kNumber = 2, kSpace = 4, kUpper = 8, kLower = 16 };

  explicit PatternClasses(const Fields& fields) {
    table.add_flag(fields.ranges("letters"), kLetter);
    table.add_flag(fields.ranges("numbers"), kNumber);
    table.add_flag(fields.ranges("spaces"), kSpace);
    table.add_flag(fields.ranges("upper"), kUpper);
    table.add_flag(fields.ranges("lower"), kLower);
  }

  CharTable<uint8_t> table;
};

// The size of 's, 't, 're, 've, 'm, 'll or 'd at `at`, or 0.
inline size_t contraction_size(std::string_view text, size_t at, bool ignores_case) {
  if (at + 1 >= text.size() || text[at] != '\'') return 0;
  const char fold = ignores_case ? 0x20 : 0;
  const char first = text[at + 1] | fold;
  if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
  if (ignores_case && has_at(text, at + 1, "\xC5\xBF")) return 3;  // The long s folds to s.
  const char second = at + 2 < text.size() ? text[at + 2] | fold : 0;
  const bool matches =
      first == 'l' ? second == 'l' : (first == 'r' || first == 'v') && second == 'e';
  return matches ? 3 : 0;
}

}  // namespace tfpp
