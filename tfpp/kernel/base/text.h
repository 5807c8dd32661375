// The text that normalizers and splitters rewrite.
//
// To compute offsets, each byte carries its origin: the characters of the original text that it
// came from. Every edit keeps the origins in step with the bytes.
#pragma once

#include <string_view>

#include "base/buffer.h"
#include "base/byte_marks.h"
#include "base/error.h"

namespace tfpp {

// A range of characters (not bytes) in the original text.
struct Span {
  int32_t begin = 0, end = 0;
};

// `origins` has an entry for each byte if `has_origins` is set, and is otherwise empty.
struct Text {
  // Positions are 32 bits wide, and normalizers can make a text many times longer.
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  std::string_view view() const { return {bytes.data(), bytes.size()}; }
  size_t size() const { return bytes.size(); }
  Span origin(size_t at) const { return has_origins ? origins[at] : Span{}; }

  void reset(bool with_origins) {
    bytes.resize(0);
    origins.clear();
    has_origins = with_origins;
  }

  void shorten(size_t size) {
    bytes.resize(size);
    if (has_origins) origins.resize(size);
  }

  void copy(const Text& from, size_t begin, size_t end) {
    const size_t count = end - begin;
    char* target = bytes.room(count);
    copy_padded(target, &from.bytes[begin], count);
    bytes.set_end(target + count);
    if (has_origins) origins.append(from.origins.data() + begin, count);
  }

  void emit(std::string_view text, Span from) {
    check_size();
    char* target = bytes.room(text.size());
    for (const char byte : text) *target++ = byte;
    bytes.set_end(target);
    if (has_origins) origins.fill(from, text.size());
  }

  // Appends a part of `from` with `marker`, of up to 4 bytes, in place of each byte of `spaces`,
  // which are counted from `begin`.
  void copy_marking(const Text& from, size_t begin, size_t end, const Marks& spaces,
                    std::string_view marker) {
    size_t copied = begin;
    if (has_origins) {
      spaces.for_each([&](size_t offset) {
        copy(from, std::exchange(copied, begin + offset + 1), begin + offset);
        emit(marker, from.origins[begin + offset]);
      });
      return copy(from, copied, end);
    }
    char padded[4] = {};
    marker.copy(padded, sizeof padded);
    const char* const source = from.bytes.data();
    char* target = bytes.room(end - begin + spaces.count() * marker.size());
    spaces.for_each([&](size_t offset) {
      const size_t count = begin + offset - copied;
      copy_padded(target, source + copied, count);
      std::memcpy(target + count, padded, sizeof padded);
      target += count + marker.size();
      copied += count + 1;
    });
    bytes.set_end(std::copy(source + copied, source + end, target));
    check_size();
  }

  void check_size() const {
    if (size() > kMaxBytes) throw Error("tfpp: normalizing makes a text longer than 1 GiB.");
  }

  Buffer<char> bytes;
  Buffer<Span> origins;
  bool has_origins = false;
};

}  // namespace tfpp
