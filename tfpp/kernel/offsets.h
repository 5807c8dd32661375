// Computes each token's offsets (the characters of the original text that it covers) and word id.
//
// The word cache holds only ids. Offsets are therefore worked out afterwards from the size of each
// id's piece. A word for which that fails, such as one with an unknown token, is encoded again.
#pragma once

#include "models/model.h"

namespace tfpp {

// The tokens of all the texts so far. `offsets` and `word_ids` are filled only on request.
struct Results {
  void resize(size_t size, bool with_offsets) {
    ids.resize(size);
    if (!with_offsets) return;
    offsets.resize(size);
    word_ids.resize(size);
  }

  Buffer<int32_t> ids;
  Buffer<Span> offsets;
  Buffer<int32_t> word_ids;
};

// Whether offsets leave out the spaces at a token's ends.
struct Trimming {
  bool trims, keeps_first_space;
  std::string_view space = " ";  // as the model sees it
};

class OffsetWriter {
 public:
  OffsetWriter(const Model& model, const Trimming& trimming, ModelScratch& scratch,
               Results& results)
      : model_(model), trimming_(trimming), scratch_(scratch), results_(results) {}

  // Adds a token that is a word of its own.
  void add_token(int32_t id, Span span, int32_t leading_spaces, int32_t trailing_spaces);

  // Encodes the words one by one, without the cache.
  void encode(const Words& words);

  // Adds the offsets and word ids of the ids that the cache has just put into the results. `parts`
  // are the words that the cache was given, each of which lies within one of `words`. If the ids
  // are not enough to find the offsets, this removes them and returns false.
  bool locate(const Words& words, const Words& parts);

 private:
  // Encodes a word again for its offsets, and returns the number of its tokens. Returns 0 if they
  // differ from the ids that stand from `next` up to `end`.
  size_t locate_by_encoding(const Text& text, Word word, size_t next, size_t end);
  Span locate_piece(const Text& text, uint32_t begin, uint32_t end, size_t index) const;
  Span trim(Span span, int32_t leading_spaces, int32_t trailing_spaces, size_t index) const;

  const Model& model_;
  const Trimming& trimming_;
  ModelScratch& scratch_;
  Results& results_;
  const size_t first_token_ = results_.ids.size();
  int32_t word_id_ = 0;
};

}  // namespace tfpp
