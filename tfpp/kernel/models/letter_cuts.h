#pragma once

#include <string_view>
#include <vector>

#include "splitters/splitter.h"

namespace tfpp {

// Cuts words between an ASCII letter and another ASCII character, where no piece has such a pair.
// SentencePiece's words keep their punctuation, so without this far fewer would be in the cache.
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
