#pragma once

#include <string_view>
#include <vector>

#include "splitters/splitter.h"

namespace tfpp {

// Cuts the words of a byte-level model beside characters beyond ASCII, where no piece has the two
// bytes that meet. In a script that the vocabulary hardly knows, words seldom repeat but parts do.
class CharCuts {
 public:
  struct Scratch {
    Marks wide, ends;
    Words parts;
  };

  // Cuts nothing.
  CharCuts() = default;
  explicit CharCuts(const std::vector<std::string_view>& pieces);

  // Returns `words` itself if there are gaps between them, or if they are nearly all ASCII.
  const Words& apply(const Words& words, Scratch& scratch) const;

 private:
  // For each two bytes, 1 if no piece has them.
  std::vector<uint8_t> separate_;
  ByteSet wide_ = ByteSet::between(0x80, 0xFF), continuations_ = ByteSet::between(0x80, 0xBF);
};

}  // namespace tfpp
