// Finds the bytes of a text that belong to a set, and records them as one bit for each byte.
//
// Most stages act on few of a text's bytes. They "mark" those with vector code, 64 bytes at a time,
// and then visit only the marks or combine the masks with bit operations.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/buffer.h"
#include "base/vectors.h"

namespace tfpp {

// A set of byte values, in one layout for plain code and another for vector code.
struct ByteSet {
  static ByteSet of(std::string_view bytes) {
    ByteSet set;
    for (const char byte : bytes) set.add(byte);
    return set;
  }
  static ByteSet between(int first, int last) {
    ByteSet set;
    for (int byte = first; byte <= last; ++byte) set.add(byte);
    return set;
  }

  void add(uint8_t byte) {
    members[byte] = 1;
    by_nibble[byte >> 7][byte & 15] |= 1 << (byte >> 4 & 7);
  }
  bool has(uint8_t byte) const { return members[byte]; }

  // The members from `first` to `last`.
  ByteSet within(int first, int last) const {
    ByteSet set;
    for (int byte = first; byte <= last; ++byte) {
      if (has(byte)) set.add(byte);
    }
    return set;
  }

  uint8_t members[256] = {};
  // For each half of the bytes and each low nibble, a bit for each high nibble.
  uint8_t by_nibble[2][16] = {};
};

// A bit for each byte of a text. The bit at the text's size exists too, and starts as 0.
class Marks {
 public:
  // Marks the bytes of `text` that are in `set`.
  void mark(std::string_view text, const ByteSet& set);
  // The same but faster, for a text in a Buffer, which may be read past its end.
  void mark_padded(std::string_view text, const ByteSet& set);

  // The first marked position from `at` on, or `end` if there is none before it.
  size_t next(size_t at, size_t end) const {
    while (at < end) {
      if (const uint64_t ahead = masks_[at >> 6] >> (at & 63)) {
        return std::min(at + __builtin_ctzll(ahead), end);
      }
      at = (at | 63) + 1;
    }
    return end;
  }

  size_t blocks() const { return masks_.size(); }
  uint64_t& block(size_t index) const { return masks_[index]; }
  bool has(size_t at) const { return masks_[at >> 6] >> (at & 63) & 1; }
  void clear(size_t at) { masks_[at >> 6] &= ~(uint64_t{1} << (at & 63)); }
  // `count` is at most 4: one character.
  void set(size_t at, size_t count = 1) {
    const uint64_t bits = (uint64_t{1} << count) - 1;
    masks_[at >> 6] |= bits << (at & 63);
    if ((at & 63) + count > 64) masks_[(at >> 6) + 1] |= bits >> (64 - (at & 63));
  }

  size_t count() const {
    size_t total = 0;
    for (const uint64_t mask : masks_) total += count_bits(mask);
    return total;
  }

  // Calls `visit(position)` for each mark, in order.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (size_t index = 0; index < masks_.size(); ++index) {
      for (uint64_t bits = masks_[index]; bits; bits &= bits - 1) {
        visit(index * 64 + __builtin_ctzll(bits));
      }
    }
  }

 private:
  Buffer<uint64_t> masks_;
};

// The bits of block `index` that stand for bytes of a text of this size.
inline uint64_t bits_within(size_t size, size_t index) {
  return size / 64 > index ? ~uint64_t{0} : (uint64_t{1} << (size & 63)) - 1;
}

// Shifts consecutive masks by one bit, so that each bit tells whether the previous byte is marked.
class MaskShifter {
 public:
  uint64_t operator()(uint64_t mask) {
    const uint64_t shifted = mask << 1 | carry_;
    carry_ = mask >> 63;
    return shifted;
  }

 private:
  uint64_t carry_ = 0;
};

}  // namespace tfpp
