// Cuts the words of a byte-level BPE model into shorter parts, for more hits in the word cache.
//
// In a script that the vocabulary hardly knows, words seldom repeat but their parts do. A cut is
// made next to a non-ASCII character, and only between two bytes that are adjacent in no piece, so
// the ids stay the same.
#pragma once

#include <string_view>
#include <vector>

#include "splitters/splitter.h"

namespace tfpp {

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
