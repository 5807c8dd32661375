// Runs BPE on many short words side by side. Each round makes one merge in every word.
//
// Within one word, each merge must wait for the table lookups of the last, which mostly miss the
// processor's caches. The lookups of different words overlap, and the loops over words have no
// branch to mispredict.
#pragma once

#include "base/buffer.h"
#include "models/merge_table.h"

namespace tfpp {

class Lockstep {
 public:
  static constexpr uint32_t kMaxUnits = 255;
  // The id of no piece, so it never merges.
  static constexpr int32_t kInert = (1 << MergeTable::kIdBits) - 1;

  void clear() {
    cells_.clear();
    keys_.clear();
    words_.clear();
    pairs_.clear();
  }

  // Adds a word of `count` units, with the id `unit(index)` for each. `first_rank(index)` is the
  // rank of a unit with the next, or is null to have it looked up.
  template <typename Unit, typename FirstRank>
  void add(uint32_t tag, uint32_t count, Unit unit, FirstRank first_rank) {
    // An inert cell follows the last unit, and also stands before the first.
    const uint32_t start = keys_.size(), size = (count + kBlock) & -kBlock;
    words_.push({start, static_cast<uint16_t>(count), static_cast<uint16_t>(size / kBlock), tag});
    cells_.resize(start + size);
    keys_.resize(start + size);
    Cell* const cells = &cells_[start];
    uint32_t* const keys = &keys_[start];
    std::fill_n(keys + size - kBlock, kBlock, kNoMerge);
    keys[count - 1] = kNoMerge;
    Pair* pair = pairs_.room(count);
    int32_t id = unit(0);
    cells[0] = {id, static_cast<uint8_t>(count), 1};
    for (uint32_t at = 1; at < count; ++at) {
      const int32_t left = std::exchange(id, unit(at));
      cells[at] = {id, static_cast<uint8_t>(at - 1), static_cast<uint8_t>(at + 1)};
      if constexpr (std::is_null_pointer_v<FirstRank>) {
        *pair++ = {MergeTable::entry_of(left, id, 0), nullptr, start + at - 1, at - 1};
      } else {
        keys[at - 1] = key_of(first_rank(at - 1), at - 1);
      }
    }
    cells[count] = {kInert, 0, 0};
    pairs_.set_end(pair);
  }

  // `merged_id(rank, left, right)` gives the id that a merge makes.
  template <typename MergedId>
  void merge(const MergeTable& table, MergedId merged_id) {
    Lane* const lanes = sorted_lanes();
    Cell* const all_cells = cells_.data();
    uint32_t* const keys = keys_.data();
    const MergeTable::View ranks = table.view();
    size_t pair_count = pairs_.size();
    pairs_.room(2 * words_.size());
    Pair* const pairs = pairs_.data();
    for (size_t count = words_.size(); count > 0; pair_count = 2 * count) {
      for (Pair* pair = pairs; pair < pairs + pair_count; ++pair) {
        __builtin_prefetch(pair->slot = ranks.slot_for(pair->ids));
      }
      for (const Pair* pair = pairs; pair < pairs + pair_count; ++pair) {
        keys[pair->key] = key_of(ranks.rank_in(*pair->slot, pair->ids), pair->position);
      }
      size_t kept = 0;
      for (size_t index = 0; index < count; ++index) {
        const Lane lane = lanes[index];
        const uint32_t best = min_key(keys + lane.start, lane.blocks);
        lanes[kept] = {lane.start, lane.blocks, best};
        kept += best < kNoMerge;
      }
      count = kept;
      for (size_t index = 0; index < count; ++index) {
        // Not a structured binding, which a lambda may capture only from C++20 on.
        const uint32_t start = lanes[index].start, best = lanes[index].best;
        Cell* const cells = all_cells + start;
        const uint32_t at = best & 0xFF, before = cells[at].previous, absorbed = cells[at].next;
        const uint32_t after = cells[absorbed].next;
        const int32_t id = cells[at].id =
            merged_id((best - kBias) >> 8, cells[at].id, cells[absorbed].id);
        cells[at].next = after;
        cells[after].previous = at;
        keys[start + absorbed] = kNoMerge;
        const auto request_rank = [&](Pair& pair, int32_t left, int32_t right, uint32_t position) {
          pair.ids = MergeTable::entry_of(left, right, 0);
          pair.key = start + position;
          pair.position = position;
          __builtin_prefetch(ranks.group_for(pair.ids));
        };
        request_rank(pairs[2 * index], cells[before].id, id, before);
        request_rank(pairs[2 * index + 1], id, cells[after].id, at);
      }
    }
  }

  // Appends each word's ids to `ids`, and then calls `visit(tag, where they begin, the largest)`.
  template <typename Visit>
  void read(Buffer<int32_t>& ids, Visit visit) const {
    for (const Entry& word : words_) {
      const size_t begin = ids.size();
      int32_t* next = ids.room(word.count);
      int32_t largest = 0;
      const Cell* const cells = &cells_[word.start];
      for (uint32_t at = 0; at < word.count; at = cells[at].next) {
        largest = std::max(largest, *next++ = cells[at].id);
      }
      ids.set_end(next);
      visit(word.tag, begin, largest);
    }
  }

 private:
  struct Cell {
    int32_t id;
    uint8_t previous, next;
  };
  struct Entry {
    uint32_t start;
    uint16_t count, blocks;
    uint32_t tag;
  };
  struct Lane {
    uint32_t start, blocks, best;
  };
  // A lookup to be made, and the key that it is for.
  struct Pair {
    uint64_t ids;
    const uint64_t* slot;
    uint32_t key, position;
  };

  // With the position in the low bits, one minimum finds the leftmost of the best. The bias makes
  // every key a normal float, since only floats have a vector minimum on all processors.
  static constexpr uint32_t kBlock = 16, kBias = 1 << 23;
  static constexpr uint32_t kNoMerge = kBias + (MergeTable::kNever << 8);
  static uint32_t key_of(uint32_t rank, uint32_t position) {
    return kBias + (rank << 8) + position;
  }

  static uint32_t min_key(const uint32_t* keys, uint32_t blocks) {
    using Floats = float __attribute__((vector_size(16)));
    const auto min = [](Floats a, Floats b) { return a < b ? a : b; };
    const auto block_min = [&](const uint32_t* block) {
      return min(min(load<Floats>(block), load<Floats>(block + 4)),
                 min(load<Floats>(block + 8), load<Floats>(block + 12)));
    };
    Floats least = block_min(keys);
    while (--blocks > 0) least = min(least, block_min(keys += kBlock));
    least = min(least, Floats{least[2], least[3], least[0], least[1]});
    least = min(least, Floats{least[1], least[0], least[3], least[2]});
    return load<uint32_t>(&least);
  }

  // In order of size, which makes the loop in `min_key` easy to predict.
  Lane* sorted_lanes() {
    uint32_t starts[kMaxUnits / kBlock + 3] = {};
    for (const Entry& word : words_) ++starts[word.blocks + 1];
    for (size_t index = 1; index < std::size(starts); ++index) starts[index] += starts[index - 1];
    lanes_.resize(words_.size());
    for (const Entry& word : words_) lanes_[starts[word.blocks]++] = {word.start, word.blocks, 0};
    return lanes_.data();
  }

  Buffer<Cell> cells_;
  Buffer<uint32_t> keys_;
  Buffer<Entry> words_;
  Buffer<Lane> lanes_;
  Buffer<Pair> pairs_;
};

}  // namespace tfpp
