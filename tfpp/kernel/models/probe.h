// The hottest loop of the tokenizer: it looks many words up in the word cache, and copies the ids
// of those that are stored inline. It leaves the misses to cached_words.h.
#pragma once

#include "base/words.h"
#include "models/word_cache.h"

namespace tfpp {

struct Probe {
  // Looks up `count` words of a text that lies in a Buffer. A word is a miss unless its own slot
  // has its ids inline, with a stability of at least `min_stability`.
  void run(WordCache::Table table, const char* text, const Word* words, size_t count,
           int min_stability);

  // The result. A miss takes one place in `ids`, which holds `~index` for its word.
  Buffer<int32_t> ids;
  Buffer<uint32_t> missed_places;
};

}  // namespace tfpp
