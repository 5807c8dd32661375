// Byte-pair encoding on ids: the best pair is found by a scan in short words, by a heap in long.
#include <functional>

#include "base/char_table.h"
#include "models/merge_table.h"
#include "models/model.h"

namespace tfpp {
namespace {

std::vector<MergeTable::Entry> listed_merges(const Fields& fields, size_t piece_count) {
  const auto triples = fields.ints("merges", 0, piece_count);
  check_stored(triples.size() / 3 < Merge::kNever, "it has too many merges");
  std::vector<MergeTable::Entry> entries;
  for (size_t at = 0; at + 2 < triples.size(); at += 3) {
    entries.push_back({MergeTable::pair_of(triples[at], triples[at + 1]),
                       {static_cast<int32_t>(at / 3), triples[at + 2]}});
  }
  return entries;
}

// tiktoken and SentencePiece merge any two pieces that spell a third, at the rank of that one.
std::vector<MergeTable::Entry> spelled_merges(const Fields& fields,
                                              const std::vector<std::string_view>& pieces,
                                              const Trie& trie) {
  const auto ranks = fields.ints("ranks", 0, Merge::kNever);
  check_stored(ranks.size() == pieces.size(), "it lacks ranks");
  std::vector<MergeTable::Entry> entries;
  for (size_t id = 0; id < pieces.size(); ++id) {
    trie.for_each_prefix(pieces[id], [&](int32_t left, size_t size) {
      const int32_t right = trie.find(pieces[id].substr(size));
      if (right == kNoId) return;
      entries.push_back({MergeTable::pair_of(left, right), {ranks[id], static_cast<int32_t>(id)}});
    });
  }
  return entries;
}

std::vector<std::string_view> only(const std::vector<std::string_view>& pieces,
                                   const std::vector<int32_t>& ids) {
  std::vector<std::string_view> chosen(ids.empty() ? 0 : pieces.size());
  for (const int32_t id : ids) chosen[id] = pieces[id];
  return chosen;
}

class Bpe : public Model {
 public:
  Bpe(const Fields& fields, const std::vector<std::string_view>& pieces)
      : id_count_(fields.integer("id_count", 0, pieces.size() + 1)),
        unk_id_(fields.integer("unk_id", kNoId, id_count_)),
        is_byte_level_(fields.flag("byte_level")),
        takes_whole_words_(fields.flag("whole_words")),
        merges_in_rounds_(fields.flag("merge_in_rounds")),
        fuses_unk_(fields.flag("fuse_unk")),
        has_ranks_(!fields.bytes("ranks").empty()),
        has_frozen_(!fields.bytes("frozen").empty()),
        trie_(takes_whole_words_ || has_ranks_ ? Trie(pieces) : Trie()),
        frozen_(only(pieces, fields.ints("frozen", 0, pieces.size()))),
        merges_(has_ranks_ ? spelled_merges(fields, pieces, trie_)
                           : listed_merges(fields, pieces.size())),
        fallback_(fields, id_count_) {
    const std::string_view end_of_word = fields.bytes("end_of_word");
    for (size_t id = 0; id < pieces.size(); ++id) {
      if (pieces[id].empty()) continue;
      const Char unit = unit_at(pieces[id], 0);
      if (pieces[id].size() == unit.size) inner_units_.at(unit.code) = id + 1;
      if (pieces[id].substr(unit.size) == end_of_word) final_units_.at(unit.code) = id + 1;
    }
    // Otherwise the end of a word matters, or a dropped character makes neighbours of two others.
    if (!takes_whole_words_ && end_of_word.empty() && keeps_unknowns() && !is_byte_level_) {
      cuts_ = LetterCuts(pieces, id_count_);
    }
  }

  bool takes_any_bytes() const override { return is_byte_level_; }

  void encode(std::string_view word, ModelScratch& scratch) const override {
    scratch.pieces.clear();
    if (const int32_t id = takes_whole_words_ ? trie_.find(word) : kNoId; id != kNoId) {
      return scratch.pieces.push({id, 0, static_cast<uint32_t>(word.size())});
    }
    split_into_units(word, scratch.symbols);
    const size_t last = scratch.symbols.size() - 1;
    if (last < kShortWord && !merges_in_rounds_) {
      merge_by_scan(scratch.symbols.data(), last);
    } else {
      merge_by_heap(scratch);
    }
    for (uint32_t index = 1; index < last; index = scratch.symbols[index].next) {
      const Symbol& symbol = scratch.symbols[index];
      add_piece(word, {symbol.id & ~kFrozen, symbol.begin, symbol.end}, scratch.pieces);
    }
  }

  void encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                  Buffer<int32_t>& ids) const override {
    Model::encode_all(cuts_.apply(words, scratch.cuts), cache, scratch, ids);
  }

 private:
  using Symbol = ModelScratch::Symbol;
  static constexpr int kPositionBits = 7;
  static constexpr size_t kShortWord = 1 << kPositionBits;
  // Neither is the id of any piece, so such symbols never merge.
  static constexpr int32_t kUnknown = 1 << 29, kFrozen = 1 << 30;

  bool keeps_unknowns() const { return unk_id_ != kNoId || fallback_.exists(); }

  Char unit_at(std::string_view text, size_t at) const {
    return is_byte_level_ ? Char{static_cast<uint8_t>(text[at]), 1} : char_at(text, at);
  }

  // Puts a symbol that never merges at either end, so that every real one has two neighbours.
  void split_into_units(std::string_view word, Buffer<Symbol>& symbols) const {
    symbols.clear();
    Symbol* const first = symbols.room(word.size() + 2);
    first[0] = {kUnknown, kNoId, 0, 0, 0, 1};
    uint32_t count = 1;
    for (uint32_t at = 0; at < word.size();) {
      Trie::Match unit = has_frozen_ ? frozen_.longest_prefix(word.substr(at)) : Trie::Match();
      if (unit.id != kNoId) {
        unit.id |= kFrozen;
      } else {
        const auto [code, size] = unit_at(word, at);
        unit = {(at + size == word.size() ? final_units_ : inner_units_)[code] - 1, size};
      }
      if (unit.id == kNoId && keeps_unknowns()) unit.id = kUnknown;
      if (unit.id != kNoId) {
        first[count] = {unit.id, kNoId, at, at + unit.size, count - 1, count + 1};
        ++count;
      }
      at += unit.size;
    }
    first[count] = {kUnknown, kNoId, 0, 0, count - 1, count};
    symbols.set_end(first + count + 1);
  }

  // Returns the rank at which a symbol merges with the next one, and notes the result.
  int32_t rank_of(Symbol* symbols, uint32_t index) const {
    Symbol& symbol = symbols[index];
    const Merge merge = merges_.find(symbol.id, symbols[symbol.next].id);
    symbol.merged = merge.merged;
    return merge.rank;
  }

  // Merges a symbol with the next one, and returns the index of that.
  static uint32_t merge_at(Symbol* symbols, uint32_t index) {
    Symbol& left = symbols[index];
    const Symbol& right = symbols[left.next];
    left.id = left.merged;
    left.end = right.end;
    symbols[right.next].previous = index;
    return std::exchange(left.next, right.next);
  }

  void merge_by_scan(Symbol* symbols, uint32_t count) const {
    // With the position in the low bits, one minimum finds the leftmost of the best.
    const auto key_of = [&](uint32_t index) -> int32_t {
      return rank_of(symbols, index) << kPositionBits | index;
    };
    constexpr uint32_t kLanes = 8;
    int32_t keys[kShortWord + kLanes];
    int32_t best = INT32_MAX;
    for (uint32_t index = 1; index + 1 < count; ++index) {
      best = std::min(best, keys[index] = key_of(index));
    }
    std::fill_n(keys + count - 1, kLanes, INT32_MAX);
    while (best >> kPositionBits != Merge::kNever) {
      const uint32_t index = best & (kShortWord - 1), previous = symbols[index].previous;
      keys[previous] = keys[index] = keys[merge_at(symbols, index)] = best = INT32_MAX;
      // The scan of the other pairs runs while the two new ones are looked up.
      const int32_t before = key_of(previous), after = key_of(index);
      for (uint32_t at = 1; at + 1 < count; at += kLanes) {
        const int32_t* lanes = keys + at;
        const auto least = [&](int a, int b) { return std::min(lanes[a], lanes[b]); };
        best = std::min(
            {best, std::min(least(0, 1), least(2, 3)), std::min(least(4, 5), least(6, 7))});
      }
      best = std::min({best, keys[previous] = before, keys[index] = after});
    }
  }

  void merge_by_heap(ModelScratch& scratch) const {
    auto& queue = scratch.queue;
    auto& deferred = scratch.deferred;
    queue.clear();
    deferred.clear();
    Symbol* const symbols = scratch.symbols.data();
    scratch.ranks.resize(scratch.symbols.size());
    const auto look_up = [&](uint32_t index) {
      const int32_t rank = scratch.ranks[index] = rank_of(symbols, index);
      if (rank != Merge::kNever) deferred.push_back(static_cast<uint64_t>(rank) << 32 | index);
    };
    for (uint32_t index = 0; index < scratch.symbols.size(); ++index) look_up(index);
    for (int32_t rank = -1;;) {
      const bool round_goes_on = !queue.empty() && static_cast<int32_t>(queue[0] >> 32) == rank;
      if (!(merges_in_rounds_ && round_goes_on)) {
        for (const uint64_t entry : deferred) {
          queue.push_back(entry);
          std::push_heap(queue.begin(), queue.end(), std::greater<>());
        }
        deferred.clear();
      }
      if (queue.empty()) return;
      rank = queue[0] >> 32;
      const uint32_t index = static_cast<uint32_t>(queue[0]);
      std::pop_heap(queue.begin(), queue.end(), std::greater<>());
      queue.pop_back();
      // Entries stay in the heap when their pair changes.
      if (scratch.ranks[index] != rank) continue;
      scratch.ranks[merge_at(symbols, index)] = Merge::kNever;
      look_up(index);
      look_up(symbols[index].previous);
    }
  }

  void add_piece(std::string_view word, Piece piece, Buffer<Piece>& pieces) const {
    if (piece.id < id_count_) return pieces.push(piece);
    if (fallback_.spell(word, piece, pieces) || unk_id_ == kNoId) return;
    if (fuses_unk_ && !pieces.empty() && pieces.back().id == unk_id_) {
      pieces.back().end = piece.end;
    } else {
      pieces.push({unk_id_, piece.begin, piece.end});
    }
  }

  int32_t id_count_, unk_id_;
  bool is_byte_level_, takes_whole_words_, merges_in_rounds_, fuses_unk_, has_ranks_, has_frozen_;
  Trie trie_, frozen_;
  MergeTable merges_;
  ByteFallback fallback_;
  LetterCuts cuts_;
  // One more than the id of a byte or character, inside a word and at its end.
  CharTable<int32_t> inner_units_, final_units_;
};

}  // namespace

std::unique_ptr<Model> make_bpe(const Fields& fields) {
  return std::make_unique<Bpe>(fields, pieces_of(fields));
}

}  // namespace tfpp
