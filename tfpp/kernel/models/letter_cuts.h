// Cuts words into shorter parts, for more hits in the word cache.
//
// SentencePiece's words keep their punctuation, so "cat", "cat," and "cat." would each be cached on
// their own. A cut is made between an ASCII letter and an ASCII character that no piece has next to
// a letter on that side, so the ids stay the same.
#pragma once

#include <string_view>
#include <vector>

#include "splitters/splitter.h"

namespace tfpp {

class LetterCuts {
 public:
  struct Scratch {
    Marks letters, after, before;
    Words parts;
  };

  // Cuts nothing.
  LetterCuts() = default;
  // Only pieces below `id_count` are known tokens.
  LetterCuts(const std::vector<std::string_view>& pieces, size_t id_count);

  // Returns `words` itself if there are gaps between them.
  const Words& apply(const Words& words, Scratch& scratch) const;

 private:
  ByteSet letters_, after_letters_, before_letters_;
  bool has_cuts_ = false;
};

}  // namespace tfpp
