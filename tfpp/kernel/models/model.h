// The interface of a model, which turns one word into tokens, and the scratch memory that all
// models use. bpe.cc, wordpiece.cc and unigram.cc implement it.
//
// A "piece" is an entry of the model's vocabulary.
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

// Every id is below this, so the word cache can use the top byte of an int32 for itself.
constexpr int64_t kIdLimit = int64_t{WordCache::kIdMask} + 1;

// A model with no unknown token gives this for unknown text, and the tokenizer then raises an
// error.
constexpr int32_t kNoUnknownId = kIdLimit - 1;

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
  struct Encoding {
    uint32_t begin, end;  // in `ids`
    int stability;
  };
  struct Entry {
    std::string_view text;
    WordCache::Key key;
    Encoding encoding;
  };

  void set_encoding(Entry& word, const Buffer<Piece>& pieces, int stability = 0) {
    const uint32_t begin = ids.size();
    append_ids(pieces, ids);
    word.encoding = {begin, static_cast<uint32_t>(ids.size()), stability};
  }

  Buffer<Entry> words;
  Buffer<int32_t> ids;
};

struct ModelScratch {
  // A word whose ids the cache does not hold inline.
  struct Miss {
    std::string_view word;
    WordCache::Key key;
    uint32_t batch_index;  // its place in the batch, or kNotInBatch if `encoding` is set
    WordBatch::Encoding encoding;
  };
  // For BPE: a token in the linked list that a word is while it is merged.
  struct Symbol {
    int32_t id;
    uint32_t begin, end, previous, next;
  };
  // For unigram: the best and second best score up to a byte, and the last piece of the best.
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
  uint16_t recent_words[1 << 10] = {};  // by hash, where a word may be in `batch` already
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
  float running_score = 0;  // of the words so far in this section of the text
};

// How many bytes of a word each id covers, for computing offsets from ids alone.
class PieceSizes {
 public:
  PieceSizes() = default;
  // Each piece but a word's first starts with a prefix of this size.
  PieceSizes(const std::vector<std::string_view>& pieces, size_t prefix_size, int32_t unk_id,
             const std::vector<int32_t>& byte_ids = {});

  bool empty() const { return sizes_.empty(); }
  // 0 or less for an id without a fixed size, such as the unknown token.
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

// Each takes the fields of the class of the same name in tokenizers/description/steps.py.
std::unique_ptr<Model> make_wordpiece(const Fields& fields);
std::unique_ptr<Model> make_bpe(const Fields& fields);
std::unique_ptr<Model> make_unigram(const Fields& fields);

std::vector<std::string_view> read_pieces(const Fields& fields);
// An id below `end`, or kNoUnknownId.
int32_t read_unk_id(const Fields& fields, int64_t end);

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
