// The Viterbi search for the best split of a word. Ties fall as the oracle's arithmetic has it.
#include <cmath>
#include <limits>

#include "base/utf8.h"
#include "models/cached_words.h"
#include "models/model.h"

namespace tfpp {
namespace {

// Hugging Face's arithmetic: each word starts from 0, in double precision.
class Unigram : public Model {
 public:
  explicit Unigram(const Fields& fields)
      : scores_(fields.reals("scores")),
        trie_(pieces_of(fields)),
        unk_id_(fields.integer("unk_id", 0, scores_.size())),
        fallback_(fields, scores_.size()) {
    const auto unk_score = fields.reals("unk_score");
    check_stored(scores_.size() == pieces_of(fields).size() && unk_score.size() == 1,
                 "it lacks scores");
    unk_score_ = unk_score[0];
  }

  void encode(std::string_view word, ModelScratch& scratch) const override {
    search<double>(word, 0, kNever, scratch.paths);
    read_back(word, scratch, /*bytes_share_span=*/true);
  }

 protected:
  using Path = ModelScratch::Path;
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  // Leaves in paths[i] the best way to reach byte i; of equals, the one with the longest last
  // piece. Sums start again from 0 wherever one passes `rebase_at`.
  template <typename Real>
  void search(std::string_view word, Real start, double rebase_at, Buffer<Path>& paths) const {
    paths.clear();
    paths.fill({-kNever, -kNever, kNoId, 0}, word.size() + 1);
    paths[0].score = start;
    size_t frontier = 0;
    for (uint32_t at = 0; at < word.size();) {
      if (std::abs(paths[at].score) > rebase_at) {
        const Real offset = paths[at].score;
        for (size_t index = at; index <= frontier; ++index) {
          paths[index].score = static_cast<Real>(paths[index].score) - offset;
        }
      }
      const Real so_far = paths[at].score;
      const auto offer = [&](int32_t id, size_t size, Real score) {
        Path& path = paths[at + size];
        const double total = static_cast<Real>(so_far + score);
        path.runner_up = std::max(path.runner_up, std::min(total, path.score));
        if (total > path.score) path = {total, path.runner_up, id, at};
        frontier = std::max(frontier, at + size);
      };
      const size_t char_size = char_at(word, at).size;
      bool is_known = false;
      trie_.for_each_prefix(word.substr(at), [&](int32_t id, size_t size) {
        offer(id, size, scores_[id]);
        is_known |= size == char_size;
      });
      if (!is_known) offer(unk_id_, char_size, unk_score_);
      at += char_size;
    }
  }

  // Turns the best path into pieces, and returns by how much it beats every other; 0 if it has an
  // unknown character.
  double read_back(std::string_view word, ModelScratch& scratch, bool bytes_share_span) const {
    Buffer<Piece>& reversed = scratch.best_path;
    reversed.clear();
    double margin = kNever;
    for (uint32_t end = word.size(); end > 0;) {
      const Path& path = scratch.paths[end];
      margin = path.id == unk_id_ ? 0 : std::min(margin, path.score - path.runner_up);
      if (path.id == unk_id_ && !reversed.empty() && reversed.back().id == unk_id_) {
        reversed.back().begin = path.begin;
      } else {
        reversed.push({path.id == kNoId ? unk_id_ : path.id, path.begin, end});
      }
      end = path.begin;
    }
    Buffer<Piece>& pieces = scratch.pieces;
    pieces.clear();
    for (size_t index = reversed.size(); index-- > 0;) {
      const Piece piece = reversed[index];
      const size_t start = pieces.size();
      if (piece.id != unk_id_ || !fallback_.spell(word, piece, pieces)) {
        pieces.push(piece);
      } else if (bytes_share_span) {
        for (size_t at = start; at < pieces.size(); ++at) {
          pieces[at] = {pieces[at].id, piece.begin, piece.end};
        }
      }
    }
    return margin;
  }

  std::vector<double> scores_;
  Trie trie_;
  int32_t unk_id_;
  double unk_score_;
  ByteFallback fallback_;
};

// sentencepiece's arithmetic: one float sum runs through the text, so rounding, and with it a
// near tie, depends on the words before. A cached split is used only where it wins by more than
// rounding can undo.
class RunningUnigram : public Unigram {
 public:
  explicit RunningUnigram(const Fields& fields)
      : Unigram(fields), float_scores_(scores_.begin(), scores_.end()) {
    largest_score_ = std::abs(unk_score_);
    for (const float score : float_scores_)
      largest_score_ = std::max(largest_score_, std::abs(score));
  }

  void encode(std::string_view word, ModelScratch& scratch) const override {
    search<float>(word, scratch.running_score, kRebaseAt, scratch.paths);
    scratch.running_score = scratch.paths.back().score;
    read_back(word, scratch, /*bytes_share_span=*/false);
  }

  void encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                  Buffer<int32_t>& ids) const override {
    CachedWords(cache, Encoder{*this, scratch}, scratch.pieces, ids).encode(words);
  }

 private:
  static constexpr float kRebaseAt = 100000;

  // The note n means: this split holds while every sum stays below 2^n in size.
  struct Encoder {
    uint8_t encode_alone(std::string_view word) const {
      model.search<double>(word, 0, kNever, scratch.paths);
      const double margin = model.read_back(word, scratch, /*bytes_share_span=*/false);
      // Each of two rival paths rounds at most once a byte, by at most 2^-24 of its sum.
      const double safe_below = margin / word.size() * (1 << 23);
      return safe_below >= 2 ? std::ilogb(std::min(safe_below, 2.0 * kRebaseAt)) : 0;
    }

    bool accept(uint8_t note, size_t word_size, const int32_t* ids, const int32_t* end) const {
      float sum = scratch.running_score;
      const float reach = std::abs(sum) + word_size * model.largest_score_ + 1;
      if (reach >= std::min(static_cast<float>(1 << note), kRebaseAt)) return false;
      for (; ids < end; ++ids) sum += model.float_scores_[*ids];
      scratch.running_score = sum;
      return true;
    }

    void encode_here(std::string_view word) const { model.encode(word, scratch); }

    const RunningUnigram& model;
    ModelScratch& scratch;
  };

  std::vector<float> float_scores_;
  float largest_score_;
};

}  // namespace

std::unique_ptr<Model> make_unigram(const Fields& fields) {
  if (fields.flag("running_float32")) return std::make_unique<RunningUnigram>(fields);
  return std::make_unique<Unigram>(fields);
}

}  // namespace tfpp
