// Runs BPE on a single word, for the cases that lockstep.h does not take. The pair to merge next is
// found by a scan in a short word, and with a heap in a long one.
#pragma once

#include <functional>

#include "models/merge_table.h"
#include "models/model.h"

namespace tfpp {

// The first and last of `symbols` never merge, so that every other symbol has two neighbours.
// `merged_id(rank, begin, end)` gives the id of a merge that covers those bytes.
template <typename MergedId>
class Merger {
 public:
  using Symbol = ModelScratch::Symbol;
  static constexpr int kPositionBits = 7;
  static constexpr uint32_t kShortWord = 1 << kPositionBits;

  Merger(const MergeTable& table, Symbol* symbols, uint32_t count, MergedId merged_id)
      : table_(table.view()), symbols_(symbols), count_(count), merged_id_(merged_id) {}

  bool is_short() const { return count_ <= kShortWord; }

  void merge_by_scan() const {
    // With the position in the low bits, one minimum finds the leftmost of the best.
    const auto key_of = [&](uint32_t index) { return rank_at(index) << kPositionBits | index; };
    constexpr uint32_t kLanes = 4, kNone = UINT32_MAX;
    uint32_t keys[kShortWord + kLanes], best = kNone;
    const uint32_t end = std::max(count_ - 2, 1u);
    for (uint32_t index = 1; index < end; ++index)
      best = std::min(best, keys[index] = key_of(index));
    std::fill_n(keys + end, kLanes, kNone);
    while (best >> kPositionBits < MergeTable::kNever) {
      const uint32_t index = best % kShortWord, previous = symbols_[index].previous;
      keys[merge_at(index, best >> kPositionBits)] = kNone;
      keys[previous] = keys[index] = best = kNone;
      // The scan of the other pairs runs while the two new ones are looked up.
      const uint32_t before = key_of(previous), after = key_of(index);
      for (const uint32_t* lanes = keys + 1; lanes < keys + end; lanes += kLanes) {
        best = std::min({best, std::min(lanes[0], lanes[1]), std::min(lanes[2], lanes[3])});
      }
      best = std::min({best, keys[previous] = before, keys[index] = after});
    }
  }

  // With `in_rounds`, each occurrence of the best pair merges before any new pair.
  void merge_by_heap(bool in_rounds, ModelScratch& scratch) const {
    auto& queue = scratch.queue;
    auto& deferred = scratch.deferred;
    queue.clear();
    deferred.clear();
    scratch.ranks.resize(count_);
    const auto look_up = [&](uint32_t index) {
      const uint64_t rank = scratch.ranks[index] = rank_at(index);
      if (rank != MergeTable::kNever) deferred.push_back(rank << 32 | index);
    };
    for (uint32_t index = 0; index < count_; ++index) look_up(index);
    for (uint32_t rank = MergeTable::kNever;;) {
      const bool round_goes_on = in_rounds && !queue.empty() && queue[0] >> 32 == rank;
      if (!round_goes_on) {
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
      scratch.ranks[merge_at(index, rank)] = MergeTable::kNever;
      look_up(index);
      look_up(symbols_[index].previous);
    }
  }

 private:
  uint32_t rank_at(uint32_t index) const {
    return table_.rank_of(symbols_[index].id, symbols_[symbols_[index].next].id);
  }

  // Merges a symbol with the next one, and returns the index of that.
  uint32_t merge_at(uint32_t index, uint32_t rank) const {
    Symbol& left = symbols_[index];
    const Symbol& right = symbols_[left.next];
    left.end = right.end;
    left.id = merged_id_(rank, left.begin, left.end);
    symbols_[right.next].previous = index;
    return std::exchange(left.next, right.next);
  }

  const MergeTable::View table_;
  Symbol* const symbols_;
  const uint32_t count_;
  MergedId merged_id_;
};

}  // namespace tfpp
