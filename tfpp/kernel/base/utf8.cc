#include "base/utf8.h"

#include <array>

namespace tfpp {
namespace {

// An automaton that accepts UTF-8 without a branch. A state is a position in a byte's row, and the
// six bits there are the next state.
enum State : uint64_t {
  kBroken = 0,
  kWhole = 6,
  kLacks1 = 12,
  kLacks2 = 18,
  kLacks3 = 24,
  kAfterE0 = 30,
  kAfterED = 36,
  kAfterF0 = 42,
  kAfterF4 = 48
};

constexpr std::array<uint64_t, 256> kTransitions = [] {
  constexpr struct {
    State from;
    int first, last;
    State to;
  } steps[] = {{kWhole, 0x00, 0x7F, kWhole},    {kWhole, 0xC2, 0xDF, kLacks1},
               {kWhole, 0xE0, 0xE0, kAfterE0},  {kWhole, 0xE1, 0xEC, kLacks2},
               {kWhole, 0xED, 0xED, kAfterED},  {kWhole, 0xEE, 0xEF, kLacks2},
               {kWhole, 0xF0, 0xF0, kAfterF0},  {kWhole, 0xF1, 0xF3, kLacks3},
               {kWhole, 0xF4, 0xF4, kAfterF4},  {kLacks1, 0x80, 0xBF, kWhole},
               {kLacks2, 0x80, 0xBF, kLacks1},  {kLacks3, 0x80, 0xBF, kLacks2},
               {kAfterE0, 0xA0, 0xBF, kLacks1}, {kAfterED, 0x80, 0x9F, kLacks1},
               {kAfterF0, 0x90, 0xBF, kLacks2}, {kAfterF4, 0x80, 0x8F, kLacks2}};
  std::array<uint64_t, 256> rows = {};
  for (const auto& step : steps) {
    for (int byte = step.first; byte <= step.last; ++byte) rows[byte] |= step.to << step.from;
  }
  return rows;
}();

size_t next_invalid(std::string_view text, size_t at) {
  while (at < text.size()) {
    const Char found = char_at(text, at);
    if (found.code == kInvalidCode) break;
    at += found.size;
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

bool is_utf8(std::string_view text) {
  uint64_t state = kWhole;
  const auto step = [&](uint8_t byte) { state = kTransitions[byte] >> (state & 63); };
  size_t at = 0;
  for (; at + 16 <= text.size(); at += 16) {
    if ((load<uint64_t>(&text[at]) | load<uint64_t>(&text[at + 8])) & 0x8080808080808080) {
      for (size_t index = 0; index < 16; ++index) step(text[at + index]);
    } else {
      step(0);
    }
  }
  for (; at < text.size(); ++at) step(text[at]);
  return (state & 63) == kWhole;
}

std::string_view repair_utf8(std::string_view text, Buffer<char>& storage) {
  if (is_utf8(text)) return text;
  storage.clear();
  for (size_t at = 0;;) {
    const size_t invalid = next_invalid(text, at);
    storage.append(text.data() + at, invalid - at);
    if (invalid == text.size()) return {storage.data(), storage.size()};
    storage.append("\xEF\xBF\xBD", 3);
    at = invalid + invalid_size(text, invalid);
  }
}

}  // namespace tfpp
