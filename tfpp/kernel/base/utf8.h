// Decodes, encodes, validates and repairs UTF-8. Every function accepts invalid bytes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/buffer.h"

namespace tfpp {

// The code of a byte that starts no valid character. It belongs to no class.
constexpr uint32_t kInvalidCode = 0x110000;

struct Char {
  uint32_t code;
  uint32_t size;
};

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }
inline bool is_ascii(char byte) { return (byte & 0x80) == 0; }
inline bool is_ascii_letter(char byte) { return static_cast<uint8_t>((byte | 0x20) - 'a') < 26; }

__attribute__((always_inline)) inline Char char_at(std::string_view text, size_t at) {
  const char* bytes = text.data() + at;
  const uint32_t lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {lead, 1};
  const size_t left = text.size() - at;
  if (lead < 0xC2 || left < 2 || !is_continuation(bytes[1])) return {kInvalidCode, 1};
  if (lead < 0xE0) return {(lead & 0x1F) << 6 | (bytes[1] & 0x3F), 2};
  if (left < 3 || !is_continuation(bytes[2])) return {kInvalidCode, 1};
  const uint32_t code = (lead & 0x0F) << 12 | (bytes[1] & 0x3F) << 6 | (bytes[2] & 0x3F);
  if (lead < 0xF0) {
    return code < 0x800 || (code >> 11) == 0x1B ? Char{kInvalidCode, 1} : Char{code, 3};
  }
  if (lead > 0xF4 || left < 4 || !is_continuation(bytes[3])) return {kInvalidCode, 1};
  const uint32_t wide = code << 6 | (bytes[3] & 0x3F);
  return wide < 0x10000 || wide > 0x10FFFF ? Char{kInvalidCode, 1} : Char{wide, 4};
}

// The character that ends at `end`, which must be above 0.
inline Char char_before(std::string_view text, size_t end) {
  size_t start = end - 1;
  while (start > 0 && end - start < 4 && is_continuation(text[start])) --start;
  const Char found = char_at(text, start);
  return start + found.size == end ? found : Char{kInvalidCode, 1};
}

inline size_t count_chars(std::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += char_at(text, at).size) ++count;
  return count;
}

// The UTF-8 bytes of one code point.
class Utf8 {
 public:
  explicit Utf8(uint32_t code) : size_(1 + (code > 0x7F) + (code > 0x7FF) + (code > 0xFFFF)) {
    for (size_t index = size_ - 1; index > 0; --index, code >>= 6) {
      bytes_[index] = static_cast<char>(0x80 | (code & 0x3F));
    }
    bytes_[0] = static_cast<char>(size_ == 1 ? code : (0xF00 >> size_) | code);
  }
  operator std::string_view() const { return {bytes_, size_}; }
  uint8_t lead() const { return bytes_[0]; }

 private:
  char bytes_[4] = {};
  size_t size_;
};

inline bool has_at(std::string_view text, size_t at, std::string_view wanted) {
  if (text.size() - at < wanted.size()) return false;
  for (const char byte : wanted) {
    if (text[at++] != byte) return false;
  }
  return true;
}

bool is_utf8(std::string_view text);

// Returns `text`, or if it is not UTF-8 a copy in `storage` with U+FFFD where Python puts it.
std::string_view repair_utf8(std::string_view text, Buffer<char>& storage);

}  // namespace tfpp
