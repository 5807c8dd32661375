// A lookup table from ASCII characters to bytes, which vector code applies to a whole text.
#pragma once

#include <cstdint>
#include <string_view>

namespace tfpp {

struct AsciiMap {
  // Writes the byte of each character, and 0 for each byte beyond ASCII. It works in blocks of 64
  // bytes, so the text and the target must both lie in Buffers.
  void apply(std::string_view text, uint8_t* target) const;

  uint8_t bytes[256] = {};  // The second half stays 0.
};

}  // namespace tfpp
