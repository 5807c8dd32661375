// A lookup table over all Unicode code points, used for character classes and character maps.
#pragma once

#include <cstdint>
#include <vector>

#include "base/byte_marks.h"
#include "base/stored.h"
#include "base/utf8.h"

namespace tfpp {

// A value for each code point and for kInvalidCode, 0 unless set. Blocks of zeros share storage.
template <typename T>
class CharTable {
 public:
  T operator[](uint32_t code) const { return values_[blocks_[code >> 6] * 64 + (code & 63)]; }

  T& at(uint32_t code) {
    uint16_t& block = blocks_[code >> 6];
    if (block == 0) {
      block = values_.size() / 64;
      values_.resize(values_.size() + 64);
    }
    return values_[block * 64 + (code & 63)];
  }

  void add_flag(const std::vector<CodeRange>& ranges, T flag) {
    for (const CodeRange range : ranges) {
      for (uint32_t code = range.first; code <= range.last; ++code) at(code) |= flag;
    }
  }

  // Calls `visit(code)` for each code point whose value is not 0.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (uint32_t start = 0; start < kInvalidCode; start += 64) {
      if (blocks_[start >> 6] == 0) continue;
      for (uint32_t code = start; code < start + 64; ++code) {
        if ((*this)[code]) visit(code);
      }
    }
  }

  // The first bytes of the characters that have any of `flags`.
  ByteSet lead_bytes(T flags = static_cast<T>(~T{})) const {
    ByteSet leads;
    for_each([&](uint32_t code) {
      if ((*this)[code] & flags) leads.add(Utf8(code).lead());
    });
    return leads;
  }

 private:
  std::vector<uint16_t> blocks_ = std::vector<uint16_t>((kInvalidCode >> 6) + 1);
  std::vector<T> values_ = std::vector<T>(64);
};

inline CharTable<uint8_t> char_set(const std::vector<CodeRange>& ranges) {
  CharTable<uint8_t> table;
  table.add_flag(ranges, 1);
  return table;
}

// The end of the run of `chars` that starts at `at`.
inline size_t skip_forward(std::string_view text, size_t at, const CharTable<uint8_t>& chars) {
  while (at < text.size()) {
    const Char next = char_at(text, at);
    if (!chars[next.code]) break;
    at += next.size;
  }
  return at;
}

// The start of the run of `chars` that ends the text.
inline size_t skip_back(std::string_view text, const CharTable<uint8_t>& chars) {
  size_t end = text.size();
  while (end > 0) {
    const Char last = char_before(text, end);
    if (!chars[last.code]) break;
    end -= last.size;
  }
  return end;
}

}  // namespace tfpp
