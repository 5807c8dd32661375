#pragma once

#include <string_view>

#include "base/buffer.h"
#include "base/error.h"

namespace tfpp {

// Characters of the original text.
struct Span {
  int32_t begin = 0, end = 0;
};

// Text on its way through the tokenizer. If it `tracks` origins, it has one for each byte.
struct Text {
  // Positions are 32 bits wide, and normalizers can make a text many times longer.
  static constexpr size_t kMaxBytes = size_t{1} << 30;

  std::string_view view() const { return {bytes.data(), bytes.size()}; }
  size_t size() const { return bytes.size(); }
  Span origin(size_t at) const { return tracks ? origins[at] : Span{}; }

  void reset(bool with_origins) {
    bytes.resize(0);
    origins.clear();
    tracks = with_origins;
  }

  void shorten(size_t size) {
    bytes.resize(size);
    if (tracks) origins.resize(size);
  }

  void copy(const Text& from, size_t begin, size_t end) {
    const size_t count = end - begin;
    char* target = bytes.room(count);
    // Most runs are a word long, and a fixed size needs no call.
    if (count <= 16) {
      std::memcpy(target, &from.bytes[begin], 16);
    } else {
      std::memcpy(target, &from.bytes[begin], count);
    }
    bytes.set_end(target + count);
    if (tracks) origins.append(from.origins.data() + begin, count);
  }

  void emit(std::string_view text, Span from) {
    if (size() > kMaxBytes) throw Error("tfpp: normalizing makes a text longer than 1 GiB.");
    char* target = bytes.room(text.size());
    for (const char byte : text) *target++ = byte;
    bytes.set_end(target);
    if (tracks) origins.fill(from, text.size());
  }

  Buffer<char> bytes;
  Buffer<Span> origins;
  bool tracks = false;
};

}  // namespace tfpp
