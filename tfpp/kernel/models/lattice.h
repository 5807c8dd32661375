// The Viterbi search for the split of a word with the best total score.
#pragma once

#include <cmath>
#include <limits>

#include "base/char_table.h"
#include "models/model.h"

namespace tfpp {

class Lattice {
 public:
  using Path = ModelScratch::Path;
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  enum class Unknowns {
    kPlain,
    kSharingSpan,  // each byte of the fallback stands for the whole unknown text
    kCounted,      // n > 1 unknown characters in a row get the id: n + the number of ids
  };

  Lattice(const Fields& fields, const std::vector<std::string_view>& pieces)
      : scores_(fields.reals("scores")),
        trie_(pieces),
        unk_id_(unk_id_of(fields, scores_.size())),
        fallback_(fields, scores_.size()) {
    const auto unk_score = fields.reals("unk_score");
    check_stored(scores_.size() == pieces.size() && unk_score.size() == 1, "it lacks scores");
    unk_score_ = unk_score[0];
    largest_score_ = std::abs(unk_score_);
    for (const double score : scores_) largest_score_ = std::max(largest_score_, std::abs(score));
    for (const std::string_view piece : pieces) {
      if (!piece.empty()) starts_piece_.at(char_at(piece, 0).code) = 1;
    }
  }

  const std::vector<double>& scores() const { return scores_; }
  int32_t unk_id() const { return unk_id_; }
  double unk_score() const { return unk_score_; }
  double largest_score() const { return largest_score_; }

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
      const Char first = char_at(word, at);
      if (!starts_piece_[first.code] && frontier <= at) {
        frontier = at = cross_unknowns<Real>(word, at, rebase_at, paths);
        continue;
      }
      const Real so_far = paths[at].score;
      const auto offer = [&](int32_t id, size_t size, Real score) {
        Path& path = paths[at + size];
        const double total = static_cast<Real>(so_far + score);
        // Which path wins is too hard to predict for a branch.
        const int32_t wins = -int32_t{total > path.score};
        path.runner_up = std::max(path.runner_up, std::min(total, path.score));
        path.score = std::max(path.score, total);
        path.id ^= (path.id ^ id) & wins;
        path.begin ^= (path.begin ^ at) & wins;
        frontier = std::max(frontier, at + size);
      };
      const size_t char_size = first.size;
      bool is_known = false;
      trie_.for_each_prefix(word.substr(at), [&](int32_t id, size_t size) {
        offer(id, size, scores_[id]);
        is_known |= size == char_size;
      });
      if (!is_known) offer(unk_id_, char_size, unk_score_);
      at += char_size;
    }
  }

  // Turns the best path into `scratch.pieces`, and returns by how much it beats every other; 0 if
  // unknowns are to be counted but are spelled in bytes.
  double read_back(std::string_view word, ModelScratch& scratch, Unknowns unknowns) const {
    Buffer<Piece>& reversed = scratch.best_path;
    reversed.clear();
    double margin = kNever;
    for (uint32_t end = word.size(); end > 0;) {
      const Path& path = scratch.paths[end];
      margin = std::min(margin, path.score - path.runner_up);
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
      if (piece.id != unk_id_) {
        pieces.push(piece);
      } else if (add_unknown(word, piece, unknowns, pieces) && unknowns == Unknowns::kCounted) {
        margin = 0;
      }
    }
    return margin;
  }

 private:
  // Where no piece starts or crosses there is only one way on, so a run of such characters takes
  // one step. Returns its end.
  template <typename Real>
  uint32_t cross_unknowns(std::string_view word, uint32_t begin, double rebase_at,
                          Buffer<Path>& paths) const {
    Real sum = paths[begin].score;
    uint32_t at = begin;
    while (at < word.size()) {
      const Char next = char_at(word, at);
      if (starts_piece_[next.code]) break;
      if (std::abs(sum) > rebase_at) sum = 0;
      sum += static_cast<Real>(unk_score_);
      at += next.size;
    }
    paths[at] = {sum, -kNever, unk_id_, begin};
    return at;
  }

  // Returns whether it is spelled in bytes.
  bool add_unknown(std::string_view word, Piece piece, Unknowns unknowns,
                   Buffer<Piece>& pieces) const {
    const size_t start = pieces.size();
    if (fallback_.spell(word, piece, pieces)) {
      for (size_t at = start; unknowns == Unknowns::kSharingSpan && at < pieces.size(); ++at) {
        pieces[at] = {pieces[at].id, piece.begin, piece.end};
      }
      return true;
    }
    if (unknowns == Unknowns::kCounted) {
      const size_t count = count_chars(word.substr(piece.begin, piece.end - piece.begin));
      if (count > 1) piece.id = scores_.size() + count;
    }
    pieces.push(piece);
    return false;
  }

  std::vector<double> scores_;
  Trie trie_;
  CharTable<uint8_t> starts_piece_;
  int32_t unk_id_;
  double unk_score_, largest_score_;
  ByteFallback fallback_;
};

}  // namespace tfpp
