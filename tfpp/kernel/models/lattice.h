// The Viterbi search of a unigram model: of all ways to split a word into pieces, it finds the one
// whose scores have the highest sum. It also reports the margin over the second best, from which
// unigram.cc decides whether the result may be cached.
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
        unk_id_(read_unk_id(fields, scores_.size())),
        fallback_(fields, scores_.size()) {
    const auto unk_score = fields.reals("unk_score");
    check_stored(scores_.size() == pieces.size() && unk_score.size() == 1, "it lacks scores");
    unk_score_ = unk_score[0];
    largest_score_ = std::abs(unk_score_);
    for (const double score : scores_) largest_score_ = std::max(largest_score_, std::abs(score));
    for (const std::string_view piece : pieces) {
      check_stored(is_utf8(piece), "a token is not text");
      for (size_t at = 0; at < piece.size();) {
        const auto [code, size] = char_at(piece, at);
        uint32_t& node = first_nodes_.at(code);
        if (node == kInNoPiece) node = kStartsNoPiece;
        if (at == 0) node = trie_.walk(piece.substr(0, size));
        at += size;
      }
    }
  }

  const ByteFallback& fallback() const { return fallback_; }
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
      if (!starts_piece(first.code) && frontier <= at) {
        frontier = at = cross_unknowns<Real>(word, at, rebase_at, paths);
        continue;
      }
      const Real so_far = paths[at].score;
      const auto offer = [&](int32_t id, size_t size, Real score) {
        improve(paths[at + size], static_cast<Real>(so_far + score), id, at);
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

  // Searches each word of a batch from 0, and calls `visit(word, where it starts in
  // scratch.paths)`. Ties fall either way. The walks through the trie run side by side, so that
  // their loads overlap.
  template <typename Visit>
  void search_all(WordBatch& batch, ModelScratch& scratch, Visit visit) const {
    scratch.joined.clear();
    for (const WordBatch::Entry& word : batch.words) {
      scratch.joined.append(word.text.data(), word.text.size());
      scratch.joined.push('\xFF');  // which no piece has
    }
    scratch.paths.clear();
    scratch.paths.fill({-kNever, -kNever, kNoId, 0}, scratch.joined.size());
    add_first_edges(batch, scratch);
    const uint32_t last = scratch.edges.size();
    scratch.edges.push({});
    while (!scratch.walks.empty()) advance_walks(scratch);
    Path* const paths = scratch.paths.data();
    const Edge* const edges = scratch.edges.data();
    for (const Edge* edge = edges; edge != edges + last; edge = edges + edge->next) {
      improve(paths[edge->end], paths[edge->begin].score + edge->score, edge->id, edge->begin);
    }
    uint32_t start = 0;
    for (WordBatch::Entry& word : batch.words) {
      visit(word, std::exchange(start, start + word.text.size() + 1));
    }
  }

  // Turns the best path into `scratch.pieces`, and returns by how much it beats every other; 0 if
  // unknowns are to be counted but are spelled in bytes.
  double read_back(std::string_view word, ModelScratch& scratch, Unknowns unknowns,
                   uint32_t start = 0) const {
    Buffer<Piece>& reversed = scratch.best_path;
    reversed.clear();
    double margin = kNever;
    for (uint32_t end = word.size(); end > 0;) {
      const Path& path = scratch.paths[start + end];
      const uint32_t begin = std::max(path.begin, start) - start;
      margin = std::min(margin, path.score - path.runner_up);
      if (path.id == unk_id_ && !reversed.empty() && reversed.back().id == unk_id_) {
        reversed.back().begin = begin;
      } else {
        reversed.push({path.id == kNoId ? unk_id_ : path.id, begin, end});
      }
      end = begin;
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
  using Edge = ModelScratch::Edge;
  using Walk = ModelScratch::Walk;

  bool starts_piece(uint32_t code) const { return first_nodes_[code] > kStartsNoPiece; }

  static void improve(Path& path, double total, int32_t id, uint32_t begin) {
    // Which path wins is too hard to predict for a branch, and vectors keep the compiler from one.
    using Pair = double __attribute__((vector_size(16)));
    const auto max = [](Pair a, Pair b) { return a > b ? a : b; };
    const Pair best = {path.score, path.score}, offered = {total, total};
    const int32_t wins = -int32_t{total > path.score};
    path.runner_up = max(Pair{path.runner_up, 0}, offered < best ? offered : best)[0];
    path.score = max(best, offered)[0];
    path.id ^= (path.id ^ id) & wins;
    path.begin ^= (path.begin ^ begin) & wins;
  }

  // Adds an edge for each character, or run of characters that no piece has, and a walk from it.
  void add_first_edges(const WordBatch& batch, ModelScratch& scratch) const {
    scratch.edges.clear();
    scratch.walks.clear();
    Edge* const edges = scratch.edges.room(scratch.joined.size());
    Walk* walk = scratch.walks.room(scratch.joined.size());
    const Trie::Node* const nodes = trie_.nodes();
    uint32_t count = 0, at = 0;
    for (const WordBatch::Entry& word : batch.words) {
      const std::string_view text(scratch.joined.data(), at + word.text.size());
      scratch.paths[at].score = 0;
      for (; at < text.size(); ++count) {
        const Char first = char_at(text, at);
        const uint32_t begin = std::exchange(at, at + first.size), node = first_nodes_[first.code];
        Edge edge = {unk_score_, unk_id_, begin, at, count + 1};
        if (node > kStartsNoPiece) {
          const uint32_t slot = nodes[node].base + static_cast<uint8_t>(text.data()[at]);
          __builtin_prefetch(nodes + slot);
          *walk++ = {slot, node, count, at + 1};
          if (const int32_t id = nodes[node].id; id != kNoId) {
            edge.id = id;
            edge.score = scores_[id];
          }
        }
        while (node == kInNoPiece && at < text.size()) {
          const Char next = char_at(text, at);
          if (first_nodes_[next.code] != kInNoPiece) break;
          edge.score += unk_score_;
          edge.end = at += next.size;
        }
        edges[count] = edge;
      }
      ++at;
    }
    scratch.edges.resize(count);
    scratch.walks.set_end(walk);
  }

  void advance_walks(ModelScratch& scratch) const {
    scratch.edges.room(scratch.walks.size());
    Edge* const edges = scratch.edges.data();
    const Trie::Node* const nodes = trie_.nodes();
    const char* const text = scratch.joined.data();
    const double* const scores = scores_.data();
    uint32_t count = scratch.edges.size();
    Walk* kept = scratch.walks.data();
    for (const Walk walk : scratch.walks) {
      const Trie::Node node = nodes[walk.slot];
      const uint32_t goes_on = node.parent == walk.parent, is_piece = goes_on & (node.id >= 0);
      Edge& first = edges[walk.edge];
      edges[count] = {scores[node.id & -is_piece], node.id, first.begin, walk.end, first.next};
      first.next ^= (first.next ^ count) & -is_piece;
      count += is_piece;
      const uint32_t slot =
          (node.base + static_cast<uint8_t>(text[walk.end & -goes_on])) & -goes_on;
      __builtin_prefetch(nodes + slot);
      *kept = {slot, walk.slot, walk.edge, walk.end + 1};
      kept += goes_on;
    }
    scratch.edges.set_end(edges + count);
    scratch.walks.set_end(kept);
  }

  // Where no piece starts or crosses there is only one way on, so a run of such characters takes
  // one step. Returns its end.
  template <typename Real>
  uint32_t cross_unknowns(std::string_view word, uint32_t begin, double rebase_at,
                          Buffer<Path>& paths) const {
    Real sum = paths[begin].score;
    uint32_t at = begin;
    while (at < word.size()) {
      const Char next = char_at(word, at);
      if (starts_piece(next.code)) break;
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
      const size_t count = std::count_if(&word[piece.begin], word.data() + piece.end,
                                         [](char byte) { return !is_continuation(byte); });
      if (count > 1) piece.id = scores_.size() + count;
    }
    pieces.push(piece);
    return false;
  }

  std::vector<double> scores_;
  Trie trie_;
  // The trie's node after each character. No node but the root has a number below 256.
  static constexpr uint32_t kInNoPiece = 0, kStartsNoPiece = 1;
  CharTable<uint32_t> first_nodes_;
  int32_t unk_id_;
  double unk_score_, largest_score_;
  ByteFallback fallback_;
};

}  // namespace tfpp
