// The BPE model. A word starts as one token for each "unit" (a byte or a character), and the pair
// of neighbours with the lowest rank is merged until no pair has a rank. Short words are merged
// many at a time (lockstep.h), and the others one by one (merger.h).
//
// "Frozen" pieces are matched whole and never merge, as SentencePiece's user-defined symbols are.
#include <optional>

#include "base/char_table.h"
#include "models/merger.h"

namespace tfpp {
namespace {

// Neither is the id of any piece, so such symbols never merge.
constexpr int32_t kUnknown = Lockstep::kInert, kFrozen = kUnknown - 1;

struct Merges {
  std::vector<uint64_t> entries;
  // The piece that each rank makes: kNoId if several share the rank, and kUnknown if none has it.
  std::vector<int32_t> results;
};

// Many vocabularies list their pieces in order of rank. The id that a merge makes is then its rank
// plus the offset that this returns, which saves a table lookup.
std::optional<int32_t> offset_of_ids(const std::vector<int32_t>& results) {
  std::optional<int32_t> offset;
  for (size_t rank = 0; rank < results.size(); ++rank) {
    if (results[rank] == kUnknown) continue;
    const int32_t here = results[rank] - static_cast<int32_t>(rank);
    if (results[rank] == kNoId || here != offset.value_or(here)) return std::nullopt;
    offset = here;
  }
  return offset;
}

Merges read_listed_merges(const Fields& fields, size_t piece_count) {
  const auto triples = fields.ints("merges", 0, piece_count);
  check_stored(triples.size() / 3 < MergeTable::kNever, "it has too many merges");
  Merges merges;
  for (size_t at = 0; at + 2 < triples.size(); at += 3) {
    merges.entries.push_back(MergeTable::entry_of(triples[at], triples[at + 1], at / 3));
    merges.results.push_back(triples[at + 2]);
  }
  return merges;
}

bool is_in_merges(const Fields& fields, int32_t id) {
  if (id == kNoId) return false;
  const auto triples = fields.ints("merges", 0, kFrozen);
  return std::find(triples.begin(), triples.end(), id) != triples.end();
}

// tiktoken and SentencePiece merge any two pieces that spell a third, at the rank of that one.
Merges derive_merges_from_ranks(const Fields& fields, const std::vector<std::string_view>& pieces,
                                const Trie& trie) {
  const auto ranks = fields.ints("ranks", 0, MergeTable::kNever);
  check_stored(ranks.size() == pieces.size(), "it lacks ranks");
  Merges merges;
  merges.results.assign(*std::max_element(ranks.begin(), ranks.end()) + 1, kUnknown);
  for (size_t id = 0; id < pieces.size(); ++id) {
    const size_t count = merges.entries.size();
    trie.for_each_prefix(pieces[id], [&](int32_t left, size_t size) {
      const int32_t right = trie.find(pieces[id].substr(size));
      if (right != kNoId) merges.entries.push_back(MergeTable::entry_of(left, right, ranks[id]));
    });
    int32_t& result = merges.results[ranks[id]];
    if (merges.entries.size() > count)
      result = result == kUnknown ? static_cast<int32_t>(id) : kNoId;
  }
  return merges;
}

std::vector<std::string_view> select_pieces(const std::vector<std::string_view>& pieces,
                                            const std::vector<int32_t>& ids) {
  std::vector<std::string_view> chosen(ids.empty() ? 0 : pieces.size());
  for (const int32_t id : ids) chosen[id] = pieces[id];
  return chosen;
}

Char unit_at(std::string_view text, size_t at, bool is_byte_level) {
  return is_byte_level ? Char{static_cast<uint8_t>(text[at]), 1} : char_at(text, at);
}

// One more than the id of each byte or character, inside a word and at its end.
struct Units {
  void add(std::string_view piece, int32_t id, std::string_view end_of_word, bool is_byte_level) {
    if (piece.empty()) return;
    const Char unit = unit_at(piece, 0, is_byte_level);
    if (piece.size() == unit.size) inner.at(unit.code) = id + 1;
    if (piece.substr(unit.size) == end_of_word) last.at(unit.code) = id + 1;
  }

  CharTable<int32_t> inner, last;
};

class Bpe : public Model {
 public:
  Bpe(const Fields& fields, const std::vector<std::string_view>& pieces)
      : id_count_(fields.integer("id_count", 0, pieces.size() + 1)),
        unk_id_(fields.integer("unk_id", kNoId, id_count_)),
        is_byte_level_(fields.flag("byte_level")),
        merges_in_rounds_(fields.flag("merge_in_rounds")),
        fuses_unk_(fields.flag("fuse_unk")),
        has_ranks_(!fields.bytes("ranks").empty()),
        has_frozen_(!fields.bytes("frozen").empty()),
        trie_(has_ranks_ ? Trie(pieces) : Trie()),
        frozen_(select_pieces(pieces, fields.ints("frozen", 0, pieces.size()))),
        merges_(has_ranks_ ? derive_merges_from_ranks(fields, pieces, trie_)
                           : read_listed_merges(fields, pieces.size())),
        table_(std::move(merges_.entries)),
        id_offset_(offset_of_ids(merges_.results)),
        fallback_(fields, id_count_),
        merges_unk_(!has_ranks_ && !fallback_.exists() && is_in_merges(fields, unk_id_)) {
    const std::string_view end_of_word = fields.bytes("end_of_word");
    const std::string_view prefix = fields.has("prefix") ? fields.bytes("prefix") : "";
    for (size_t id = 0; id < pieces.size(); ++id) {
      first_units_.add(pieces[id], id, end_of_word, is_byte_level_);
      if (!has_at(pieces[id], 0, prefix)) continue;
      later_units_.add(pieces[id].substr(prefix.size()), id, end_of_word, is_byte_level_);
    }
    has_prefix_ = !prefix.empty();
    for (uint32_t byte = 0; byte < (is_byte_level_ ? 256 : 128); ++byte) {
      if (!has_frozen_ || frozen_.walk(std::string(1, byte)) == Trie::kNowhere) {
        byte_units_[byte] = later_units_.inner[byte];
      }
    }
    const auto is_known = [&](int32_t unit) { return unit > 0 && unit <= id_count_; };
    has_affixes_ = has_prefix_ || !end_of_word.empty();
    if (!merges_in_rounds_ && !has_affixes_ && !has_frozen_ && !merges_unk_) {
      drop_unreachable_merges(pieces);
    }
    if (is_byte_level_ && !has_affixes_ && std::all_of(byte_units_, byte_units_ + 256, is_known)) {
      byte_pair_ranks_.resize(1 << 16);
      for (uint32_t pair = 0; pair < 1 << 16; ++pair) {
        byte_pair_ranks_[pair] =
            table_.view().rank_of(byte_units_[pair & 0xFF] - 1, byte_units_[pair >> 8] - 1);
      }
    }
    const auto has_unit = [&](uint32_t byte) {
      return is_known(first_units_.inner[byte]) && is_known(first_units_.last[byte]) &&
             is_known(later_units_.inner[byte]) && is_known(later_units_.last[byte]);
    };
    bool has_all_bytes = is_byte_level_;
    for (uint32_t byte = 0; byte < 256; ++byte) has_all_bytes &= has_unit(byte);
    merges_unk_ &= !has_all_bytes;
    if (!merges_unk_ &&
        (unk_id_ != kNoId || (has_all_bytes && pieces.size() == size_t(id_count_)))) {
      piece_sizes_ = PieceSizes(pieces, prefix.size(), unk_id_, fallback_.ids());
    }
    if (fields.flag("whole_words")) find_whole_words(pieces);
    // Words stay whole where their ends matter, or a dropped unit makes neighbours of two others.
    if (takes_whole_words_ || has_affixes_ || merges_unk_) return;
    if (!is_byte_level_ && keeps_unknowns()) letter_cuts_ = LetterCuts(pieces, id_count_);
    if (!byte_pair_ranks_.empty()) char_cuts_ = CharCuts(pieces);
  }

  bool takes_any_bytes() const override { return is_byte_level_; }

  void encode(std::string_view word, ModelScratch& scratch) const override {
    scratch.pieces.clear();
    if (const int32_t id = whole_word(word); id != kNoId) {
      return scratch.pieces.push({id, 0, static_cast<uint32_t>(word.size())});
    }
    Symbol* const symbols = scratch.symbols.room(word.size() + 2);
    const uint32_t count = split_into_units(word, symbols);
    const Merger merger(table_, symbols, count, [&](uint32_t rank, uint32_t begin, uint32_t end) {
      const int32_t id = result_of(rank);
      return id != kNoId ? id : trie_.find(word.substr(begin, end - begin)) & kUnknown;
    });
    if (merger.is_short() && !merges_in_rounds_) {
      merger.merge_by_scan();
    } else {
      merger.merge_by_heap(merges_in_rounds_, scratch);
    }
    Piece* next = scratch.pieces.room(word.size());
    for (uint32_t index = 1; index + 1 < count; index = symbols[index].next) {
      const Piece piece = {symbols[index].id, symbols[index].begin, symbols[index].end};
      if (piece.id < id_count_) {
        *next++ = piece;
        continue;
      }
      scratch.pieces.set_end(next);
      add_frozen_or_unknown(word, piece, scratch.pieces);
      next = scratch.pieces.room(count - index);
    }
    scratch.pieces.set_end(next);
  }

  void encode_batch(WordBatch& batch, ModelScratch& scratch) const override {
    if (merges_in_rounds_) return Model::encode_batch(batch, scratch);
    const auto encode_singly = [&](WordBatch::Entry& word) {
      encode(word.text, scratch);
      batch.set_encoding(word, scratch.pieces);
    };
    Lockstep& lockstep = scratch.lockstep;
    lockstep.clear();
    for (uint32_t index = 0; index < batch.words.size(); ++index) {
      const std::string_view word = batch.words[index].text;
      if (whole_word(word) != kNoId || !add_plain(index, word, lockstep)) {
        encode_singly(batch.words[index]);
      }
    }
    // A rank that several pieces share gives kUnknown, and so the word is encoded again.
    lockstep.merge(table_,
                   [&](uint32_t rank, int32_t, int32_t) { return result_of(rank) & kUnknown; });
    lockstep.read(batch.ids, [&](uint32_t index, uint32_t begin, int32_t largest_id) {
      batch.words[index].encoding = {begin, static_cast<uint32_t>(batch.ids.size()), 0};
      if (largest_id >= id_count_) encode_singly(batch.words[index]);
    });
  }

  void encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                  Buffer<int32_t>& ids) const override {
    const Words& parts = is_byte_level_ ? char_cuts_.apply(words, scratch.char_cuts)
                                        : letter_cuts_.apply(words, scratch.letter_cuts);
    Model::encode_all(parts, cache, scratch, ids);
  }

 private:
  using Symbol = ModelScratch::Symbol;
  static constexpr size_t kPiecesAtOnce = 256;

  bool keeps_unknowns() const { return unk_id_ != kNoId || fallback_.exists(); }

  int32_t result_of(uint32_t rank) const {
    return id_offset_ ? static_cast<int32_t>(rank) + *id_offset_ : merges_.results[rank];
  }

  int32_t whole_word(std::string_view word) const {
    return takes_whole_words_ ? whole_words_.find(word) : kNoId;
  }

  // Converted vocabularies list a merge for every way to cut a piece in two. But a piece is always
  // built by the same merges as when it stands alone, so only one of those can ever happen. This
  // drops the others, to keep the table small.
  void drop_unreachable_merges(const std::vector<std::string_view>& pieces) {
    const auto is_long = [](std::string_view piece) { return piece.size() > Lockstep::kMaxUnits; };
    if (table_.size() <= pieces.size() || std::any_of(pieces.begin(), pieces.end(), is_long) ||
        std::count(merges_.results.begin(), merges_.results.end(), kNoId) > 0) {
      return;
    }
    std::vector<uint64_t> pair_of_rank(merges_.results.size(), UINT64_MAX);
    Lockstep lockstep;
    for (size_t first = 0; first < pieces.size(); first += kPiecesAtOnce) {
      lockstep.clear();
      for (size_t id = first; id < std::min(first + kPiecesAtOnce, pieces.size()); ++id) {
        add_plain(id, pieces[id], lockstep);
      }
      lockstep.merge(table_, [&](uint32_t rank, int32_t left, int32_t right) {
        pair_of_rank[rank] = MergeTable::entry_of(left, right, 0);
        return result_of(rank);
      });
    }
    Merges kept;
    for (size_t rank = 0; rank < pair_of_rank.size(); ++rank) {
      if (pair_of_rank[rank] == UINT64_MAX) continue;
      // As far as the order allows, a rank is the id that it makes.
      const size_t id = merges_.results[rank];
      if (kept.results.size() < id) kept.results.resize(id, kUnknown);
      kept.entries.push_back(pair_of_rank[rank] | kept.results.size());
      kept.results.push_back(id);
    }
    table_ = MergeTable(std::move(kept.entries));
    merges_ = std::move(kept);
    id_offset_ = offset_of_ids(merges_.results);
  }

  // Some models give one token for any word that is itself a piece. Merging has that result for
  // nearly every piece anyway, so this finds the few others, and only they are looked up.
  void find_whole_words(const std::vector<std::string_view>& pieces) {
    std::vector<int32_t> unreached;
    const auto scratch = std::make_unique<ModelScratch>();
    WordBatch batch;
    for (size_t first = 0; first < pieces.size(); first += kPiecesAtOnce) {
      batch.words.clear();
      batch.ids.clear();
      for (size_t id = first; id < std::min(first + kPiecesAtOnce, pieces.size()); ++id) {
        batch.words.push({pieces[id], {}, {}});
      }
      encode_batch(batch, *scratch);
      for (size_t index = 0; index < batch.words.size(); ++index) {
        const auto [begin, end, stability] = batch.words[index].encoding;
        const int32_t id = first + index;
        if (!pieces[id].empty() && (end != begin + 1 || batch.ids[begin] != id)) {
          unreached.push_back(id);
        }
      }
    }
    whole_words_ = Trie(select_pieces(pieces, unreached));
    takes_whole_words_ = !unreached.empty();
  }

  // Adds a word to `lockstep`, unless it is long or has a unit that is no ordinary piece.
  bool add_plain(uint32_t tag, std::string_view word, Lockstep& lockstep) const {
    if (word.empty() || word.size() > Lockstep::kMaxUnits) return false;
    if (!byte_pair_ranks_.empty()) {
      const uint32_t* const ranks = byte_pair_ranks_.data();
      lockstep.add(
          tag, word.size(),
          [&](uint32_t at) { return byte_units_[static_cast<uint8_t>(word[at])] - 1; },
          [&](uint32_t at) { return ranks[load<uint16_t>(&word[at])]; });
      return true;
    }
    int32_t units[Lockstep::kMaxUnits];
    uint32_t count = 0;
    for (uint32_t at = 0; at < word.size();) {
      const Trie::Match unit = unit_of(word, at);
      if (unit.id == kNoId || unit.id >= kFrozen) return false;
      units[count++] = unit.id;
      at += unit.size;
    }
    lockstep.add(tag, count, [&](uint32_t at) { return units[at]; }, nullptr);
    return true;
  }

  // Returns the number of symbols, with the two that Merger needs at the ends.
  uint32_t split_into_units(std::string_view word, Symbol* symbols) const {
    symbols[0] = {kUnknown, 0, 0, 0, 1};
    uint32_t count = 1;
    bool fuses = false;
    for (uint32_t at = 0; at < word.size();) {
      const Trie::Match unit = unit_of(word, at);
      const bool is_unk = merges_unk_ && unit.id == kUnknown;
      if (std::exchange(fuses, is_unk && fuses_unk_) && is_unk) {
        symbols[count - 1].end = at + unit.size;
      } else {
        symbols[count] = {is_unk ? unk_id_ : unit.id, at, at + unit.size, count - 1, count + 1};
        count += unit.id != kNoId;
      }
      at += unit.size;
    }
    symbols[count] = {kUnknown, 0, 0, count - 1, count};
    return count + 1;
  }

  Trie::Match unit_of(std::string_view word, uint32_t at) const {
    const int32_t byte_unit = byte_units_[static_cast<uint8_t>(word[at])];
    if (byte_unit > 0 && !(has_affixes_ && (at == 0 || at + 1 == word.size()))) {
      return {byte_unit - 1, 1};
    }
    if (const uint32_t size = has_frozen_ ? frozen_.longest_prefix(word.substr(at)).size : 0) {
      return {kFrozen, size};
    }
    const auto [code, size] = unit_at(word, at, is_byte_level_);
    const Units& units = has_prefix_ && at == 0 ? first_units_ : later_units_;
    const int32_t id = (at + size == word.size() ? units.last : units.inner)[code] - 1;
    return {id == kNoId && keeps_unknowns() ? kUnknown : id, size};
  }

  void add_frozen_or_unknown(std::string_view word, Piece piece, Buffer<Piece>& pieces) const {
    if (piece.id == kFrozen) {
      piece.id = frozen_.find(word.substr(piece.begin, piece.end - piece.begin));
      return pieces.push(piece);
    }
    if (fallback_.spell(word, piece, pieces) || unk_id_ == kNoId) return;
    if (fuses_unk_ && !pieces.empty() && pieces.back().id == unk_id_) {
      pieces.back().end = piece.end;
    } else {
      pieces.push({unk_id_, piece.begin, piece.end});
    }
  }

  int32_t id_count_, unk_id_;
  bool is_byte_level_, merges_in_rounds_, fuses_unk_, has_ranks_, has_frozen_;
  bool takes_whole_words_ = false;
  Trie trie_, frozen_, whole_words_;
  Merges merges_;
  MergeTable table_;
  std::optional<int32_t> id_offset_;
  ByteFallback fallback_;
  // Training on text that spells the unknown token gives it merges. An unknown character then takes
  // part in them, so a piece's spelling no longer tells what text it covers.
  bool merges_unk_;
  LetterCuts letter_cuts_;
  CharCuts char_cuts_;
  bool has_prefix_, has_affixes_;
  Units first_units_, later_units_;
  // A faster copy of `later_units_.inner` for one-byte units. It is 0 if a frozen piece starts with
  // the byte.
  int32_t byte_units_[256] = {};
  // The rank of each two bytes, if all bytes are ordinary pieces.
  std::vector<uint32_t> byte_pair_ranks_;
};

}  // namespace

std::unique_ptr<Model> make_bpe(const Fields& fields) {
  const auto pieces = read_pieces(fields);
  check_stored(pieces.size() < kFrozen, "it has too many tokens");
  return std::make_unique<Bpe>(fields, pieces);
}

}  // namespace tfpp
