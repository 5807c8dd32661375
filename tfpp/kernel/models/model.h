#pragma once

#include <memory>
#include <vector>

#include "base/stored.h"
#include "base/trie.h"
#include "models/char_cuts.h"
#include "models/letter_cuts.h"
#include "models/lockstep.h"
#include "models/probe.h"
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

inline void append_ids(const Buffer<Piece>& pieces, Buffer<int32_t>& ids) {
  int32_t* next = ids.room(pieces.size());
  for (const Piece& piece : pieces) *next++ = piece.id;
  ids.set_end(next);
}

// Words that the cache lacks, for a model to encode.
struct WordBatch {
  struct Answer {
    uint32_t begin, end;  // in `ids`
    int note;
  };
  struct Entry {
    std::string_view text;
    WordCache::Key key;
    Answer answer;
  };

  void answer(Entry& word, const Buffer<Piece>& pieces, int note = 0) {
    const uint32_t begin = ids.size();
    append_ids(pieces, ids);
    word.answer = {begin, static_cast<uint32_t>(ids.size()), note};
  }

  Buffer<Entry> words;
  Buffer<int32_t> ids;
};

struct ModelScratch {
  // A word whose ids the cache does not hold inline.
  struct Miss {
    std::string_view word;
    WordCache::Key key;
    uint32_t asked;  // its place in the batch, unless it has its own answer
    WordBatch::Answer answer;
  };
  struct Symbol {
    int32_t id;
    uint32_t begin, end, previous, next;
  };
  struct Path {
    double score, runner_up;
    int32_t id;
    uint32_t begin;
  };

  // A piece in the joined words of a batch. `next` links them in the order of their beginnings.
  struct Edge {
    double score;
    int32_t id;
    uint32_t begin, end, next;
  };
  // A walk through the trie, from the character of `edge`, about to take the byte before `end`.
  struct Walk {
    uint32_t slot, parent, edge, end;
  };

  Buffer<Piece> pieces;  // the result
  Buffer<Miss> misses;
  Probe probe;
  WordBatch batch;
  uint16_t asked[1 << 10] = {};
  Lockstep lockstep;
  Buffer<Piece> best_path;
  Buffer<Symbol> symbols;
  Buffer<uint32_t> ranks;
  std::vector<uint64_t> queue, deferred;
  Buffer<Path> paths;
  Buffer<char> joined;
  Buffer<Walk> walks;
  Buffer<Edge> edges;
  LetterCuts::Scratch letter_cuts;
  CharCuts::Scratch char_cuts;
  float running_score = 0;  // of the words so far in this stretch of text
};

// How many bytes of a word each id stands for, where the id alone tells.
class PieceSizes {
 public:
  PieceSizes() = default;
  // Each piece but a word's first starts with a prefix of this size.
  PieceSizes(const std::vector<std::string_view>& pieces, size_t prefix_size, int32_t unk_id,
             const std::vector<int32_t>& byte_ids = {});

  bool empty() const { return sizes_.empty(); }
  // At most 0 if the id does not tell.
  int32_t of(uint32_t id, bool starts_word) const {
    return id < sizes_.size() ? sizes_[id] - (starts_word ? 0 : prefix_size_) : 0;
  }

 private:
  std::vector<uint16_t> sizes_;
  int32_t prefix_size_ = 0;
};

class Model {
 public:
  virtual ~Model() = default;
  // Leaves the word's tokens in `scratch.pieces`.
  virtual void encode(std::string_view word, ModelScratch& scratch) const = 0;
  virtual void encode_batch(WordBatch& batch, ModelScratch& scratch) const;
  // Appends the ids of all the words, through the cache.
  virtual void encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                          Buffer<int32_t>& ids) const;
  virtual bool takes_any_bytes() const { return false; }
  virtual bool lacks_unknown() const { return false; }
  // Whether a word's ids may depend on the words before it.
  virtual bool has_running_score() const { return false; }
  // Empty for a model that may drop characters.
  const PieceSizes& piece_sizes() const { return piece_sizes_; }

 protected:
  PieceSizes piece_sizes_;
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
  const std::vector<int32_t>& ids() const { return ids_; }
  bool exists() const { return !ids_.empty(); }
  // Appends a piece for each byte of `unknown`, or returns false if any has none.
  bool spell(std::string_view word, Piece unknown, Buffer<Piece>& pieces) const;

 private:
  std::vector<int32_t> ids_;
};

}  // namespace tfpp
