// The hot loop: copies the ids of the words that the cache holds inline.
#pragma once

#include "base/words.h"
#include "models/word_cache.h"

namespace tfpp {

struct Probe {
  // Looks up `count` words of a text that lies in a Buffer. A word is a miss unless its own slot
  // has its ids inline, with a note of at least `least_note`.
  void run(WordCache::Table table, const char* text, const Word* words, size_t count,
           int least_note);

  // The result. A miss takes one place in `ids`, which holds ~ its index among the words.
  Buffer<int32_t> ids;
  Buffer<uint32_t> missed_places;
};

}  // namespace tfpp
