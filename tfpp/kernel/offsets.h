// Gives each token of one text its characters in that text, and the number of its word.
#pragma once

#include "models/model.h"

namespace tfpp {

// The tokens of the texts so far; the last two only with offsets.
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

  // For ids that the cache has already put into the results: reads their places off the sizes of
  // their pieces. `parts` are the words that it was given, each within one of `words`. If the ids
  // do not tell, this removes them and returns false.
  bool locate(const Words& words, const Words& parts);

 private:
  // Returns the number of tokens, or 0 unless they are the next of the ids up to `end`.
  size_t locate_by_encoding(const Text& text, Word word, size_t next, size_t end);
  Span span_of(const Text& text, uint32_t begin, uint32_t end, size_t index) const;
  Span trimmed(Span span, int32_t leading_spaces, int32_t trailing_spaces, size_t index) const;

  const Model& model_;
  const Trimming& trimming_;
  ModelScratch& scratch_;
  Results& results_;
  const size_t first_token_ = results_.ids.size();
  int32_t word_id_ = 0;
};

}  // namespace tfpp
