#include "base/utf8.h"

namespace tfpp {
namespace {

size_t next_invalid(std::string_view text, size_t at) {
  while (at < text.size()) {
    while (at + 16 <= text.size() && ((load<uint64_t>(&text[at]) | load<uint64_t>(&text[at + 8])) &
                                      0x8080808080808080) == 0) {
      at += 16;
    }
    for (const size_t stop = std::min(at + 16, text.size()); at < stop;) {
      const Char found = char_at(text, at);
      if (found.code == kInvalidCode) return at;
      at += found.size;
    }
  }
  return at;
}

// The length of the longest start of a valid character at `at`, and at least 1.
size_t invalid_size(std::string_view text, size_t at) {
  for (size_t size = std::min<size_t>(3, text.size() - at); size > 1; --size) {
    char completed[4] = {'\x80', '\x80', '\x80', '\x80'};
    text.copy(completed, size, at);
    if (char_at({completed, 4}, 0).size > size) return size;
  }
  return 1;
}

}  // namespace

std::string_view repair_utf8(std::string_view text, Buffer<char>& storage) {
  size_t invalid = next_invalid(text, 0);
  if (invalid == text.size()) return text;
  storage.clear();
  for (size_t at = 0;; invalid = next_invalid(text, at)) {
    storage.append(text.data() + at, invalid - at);
    if (invalid == text.size()) return {storage.data(), storage.size()};
    storage.append("\xEF\xBF\xBD", 3);
    at = invalid + invalid_size(text, invalid);
  }
}

}  // namespace tfpp
