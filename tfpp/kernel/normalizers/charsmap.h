// Reads the table of normalization rules in a SentencePiece model, its "precompiled charsmap".
// sentencepiece.cc and grapheme_charsmap.cc apply the rules, each as a different library does.
#pragma once

#include <string>
#include <vector>

#include "base/byte_marks.h"
#include "base/error.h"
#include "base/utf8.h"

namespace tfpp {

// The stored table is the size of a darts-clone double array, the array, and the replacements that
// its values point to, each ended by a NUL.
class Charsmap {
 public:
  struct Rule {
    size_t size = 0;  // of the text it replaces; 0 if no rule applies
    std::string_view replacement;
  };

  explicit Charsmap(std::string_view stored) {
    if (stored.empty()) return;
    const size_t size = stored.size() < 4 ? 0 : load<uint32_t>(stored.data());
    check_stored(size >= 4 && size % 4 == 0 && size <= stored.size() - 4, "its charsmap is cut");
    units_.resize(size / 4);
    std::memcpy(units_.data(), stored.data() + 4, size);
    replacements_ = stored.substr(4 + size);
  }

  Rule shortest(std::string_view text) const { return find(text, false); }
  Rule longest(std::string_view text) const { return find(text, true); }

  bool has_rule(std::string_view text) const {
    size_t node = 0;
    for (size_t at = 0; at < std::min(text.size(), kMaxRuleBytes); ++at) {
      if ((node = child(node, text[at])) == kNone) return false;
      if (has_value(node)) return true;
    }
    return false;
  }

  enum Role : uint8_t { kMayStart = 1, kMayFollow = 2 };

  // The roles of the characters below U+10000. Where a rule applies, its first character has
  // kMayStart or its second has kMayFollow, which no ASCII has.
  std::vector<uint8_t> roles() const {
    std::vector<uint8_t> roles(0x10000);
    for (uint32_t code = 1; code < roles.size(); ++code) {
      size_t node = 0;
      const Utf8 bytes(code);
      for (const char byte : std::string_view(bytes)) {
        if ((node = child(node, byte)) == kNone) break;
        if (has_value(node)) roles[code] |= kMayStart;
      }
      if (node == kNone || roles[code] & kMayStart) continue;
      if (!add_followers(node, roles)) roles[code] |= kMayStart;
    }
    return roles;
  }

  // The bytes to stop at. Any other byte is ASCII, and can start a rule only together with a
  // following character that is not.
  ByteSet bytes_to_examine() const {
    ByteSet bytes = units_.empty() ? ByteSet() : ByteSet::between(0xC0, 0xFF);
    for (int byte = 1; byte < 0x80; ++byte) {
      const size_t node = child(0, byte);
      bool starts_rule = node != kNone && has_value(node);
      for (int next = 1; next < 0x80 && node != kNone; ++next) {
        starts_rule |= child(node, next) != kNone;
      }
      if (starts_rule) bytes.add(byte);
    }
    return bytes;
  }

  // Whether a rule may go on with a space after an ASCII letter.
  bool spans_words() const {
    for (size_t node = 1; node < units_.size(); ++node) {
      const bool is_letter = (label(node) | 0x20) - 'a' < 26;
      if (is_letter && child(node, ' ') != kNone) return true;
    }
    return false;
  }

 private:
  static constexpr size_t kNone = SIZE_MAX;
  // A damaged array could loop for the whole length of a text.
  static constexpr size_t kMaxRuleBytes = 256;

  uint32_t label(size_t node) const { return units_[node] & 0x800000FF; }
  bool has_value(size_t node) const { return units_[node] & 0x100; }
  size_t children(size_t node) const {
    return node ^ ((units_[node] >> 10) << (units_[node] & 0x200 ? 8 : 0));
  }
  size_t child(size_t node, uint8_t byte) const {
    if (units_.empty() || byte == 0) return kNone;
    const size_t slot = children(node) ^ byte;
    return slot < units_.size() && label(slot) == byte ? slot : kNone;
  }

  // Gives kMayFollow to the characters that go on from `node`, unless some cannot have it.
  bool add_followers(size_t node, std::vector<uint8_t>& roles) const {
    for (uint32_t lead = 1; lead < 0xF0; ++lead) {
      const size_t first = child(node, lead);
      if (first == kNone) continue;
      if (lead < 0xC0 || has_value(first)) return false;
      for (uint32_t bits = 0; bits < 64; ++bits) {
        const size_t second = child(first, 0x80 | bits);
        if (second == kNone) continue;
        const uint32_t code = (lead & (lead < 0xE0 ? 0x1F : 0x0F)) << 6 | bits;
        if (lead < 0xE0) roles[code] |= kMayFollow;
        for (uint32_t last = 0; lead >= 0xE0 && last < 64; ++last) {
          if (has_value(second) || child(second, 0x80 | last) != kNone) {
            roles[code << 6 | last] |= kMayFollow;
          }
        }
      }
    }
    return true;
  }

  Rule find(std::string_view text, bool wants_longest) const {
    size_t node = 0, size = 0, value_slot = kNone;
    for (size_t at = 0; at < std::min(text.size(), kMaxRuleBytes); ++at) {
      if ((node = child(node, text[at])) == kNone) break;
      if (!has_value(node)) continue;
      size = at + 1;
      value_slot = children(node);
      if (!wants_longest) break;
    }
    if (value_slot >= units_.size()) return {};
    const size_t start = units_[value_slot] & 0x7FFFFFFF;
    if (start >= replacements_.size()) return {};
    const char* replacement = &replacements_[start];
    return {size, {replacement, strnlen(replacement, kMaxRuleBytes)}};
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

// The next position from `at` on where a rule may apply, given marks of `bytes_to_examine`.
inline size_t next_to_examine(std::string_view text, const Marks& marks, size_t at) {
  const size_t next = marks.next(at, text.size());
  const bool follows_ascii =
      next > at && next < text.size() && !is_ascii(text[next]) && is_ascii(text[next - 1]);
  return next - follows_ascii;
}

}  // namespace tfpp
