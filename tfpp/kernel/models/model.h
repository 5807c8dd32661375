#pragma once

#include <memory>
#include <vector>

#include "base/stored.h"
#include "base/trie.h"
#include "models/char_cuts.h"
#include "models/letter_cuts.h"
#include "models/word_cache.h"
#include "splitters/splitter.h"

namespace tfpp {

// Every id is below this, which leaves the word cache a byte beside it.
constexpr int64_t kIdLimit = int64_t{WordCache::kIdMask} + 1;

// What a model without an unknown token gives in its place.
constexpr int32_t kLackingId = kIdLimit - 1;

// A token, and the bytes of its word that it stands for.
struct Piece {
  int32_t id;
  uint32_t begin, end;
};

struct ModelScratch {
  struct Symbol {
    int32_t id;
    uint32_t begin, end, previous, next;
  };
  struct Path {
    double score, runner_up;
    int32_t id;
    uint32_t begin;
  };

  Buffer<Piece> pieces;  // the result
  Buffer<Piece> best_path;
  Buffer<Symbol> symbols;
  Buffer<uint32_t> ranks;
  std::vector<uint64_t> queue, deferred;
  Buffer<Path> paths;
  LetterCuts::Scratch letter_cuts;
  CharCuts::Scratch char_cuts;
  float running_score = 0;  // of the words so far in this stretch of text
};

class Model {
 public:
  virtual ~Model() = default;
  // Leaves the word's tokens in `scratch.pieces`.
  virtual void encode(std::string_view word, ModelScratch& scratch) const = 0;
  // Appends the ids of all the words, through the cache.
  virtual void encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                          Buffer<int32_t>& ids) const;
  virtual bool takes_any_bytes() const { return false; }
  virtual bool lacks_unknown() const { return false; }
};

// Each takes the fields of the class of the same name in tokenizers/steps.py.
std::unique_ptr<Model> make_wordpiece(const Fields& fields);
std::unique_ptr<Model> make_bpe(const Fields& fields);
std::unique_ptr<Model> make_unigram(const Fields& fields);

std::vector<std::string_view> pieces_of(const Fields& fields);
// An id below `end`, or kLackingId.
int32_t unk_id_of(const Fields& fields, int64_t end);

// Spells unknown text in the model's pieces for single bytes.
class ByteFallback {
 public:
  ByteFallback(const Fields& fields, size_t id_count);
  bool exists() const { return !ids_.empty(); }
  // Appends a piece for each byte of `unknown`, or returns false if any has none.
  bool spell(std::string_view word, Piece unknown, Buffer<Piece>& pieces) const;

 private:
  std::vector<int32_t> ids_;
};

}  // namespace tfpp
