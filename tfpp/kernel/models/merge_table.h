#pragma once

#include <cstdint>
#include <vector>

#include "base/trie.h"

namespace tfpp {

struct Merge {
  // Leaves room in an int32 for a position beside a rank.
  static constexpr int32_t kNever = (1 << 24) - 1;

  int32_t rank = kNever;
  int32_t merged = kNoId;
};

// From a pair of ids to their merge. Whether a pair merges is too hard to predict for a branch, so
// this is a perfect hash: each small group of pairs has a shift that gives all of them free slots.
class MergeTable {
 public:
  struct Entry {
    uint64_t pair = UINT64_MAX;
    Merge merge;
  };
  static uint64_t pair_of(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

  // Of entries for the same pair, the last wins.
  explicit MergeTable(std::vector<Entry> entries);

  Merge find(int32_t left, int32_t right) const {
    const uint64_t pair = pair_of(left, right), hash = pair * multiplier_;
    const Group group = groups_[hash >> group_shift_];
    // Most pairs without a merge go to slot 0, which stays in the processor's cache.
    const size_t may_exist = group.filter >> filter_bit(hash) & 1;
    const Entry& entry = slots_[slot_of(hash, group.shift) & -may_exist];
    return {entry.merge.rank | (Merge::kNever & -int32_t{entry.pair != pair}), entry.merge.merged};
  }

 private:
  struct Group {
    uint16_t shift, filter;
  };
  static constexpr uint64_t kOdd = 0xD6E8FEB86659FD93;

  int filter_bit(uint64_t hash) const { return hash >> (group_shift_ - 4) & 15; }
  size_t slot_of(uint64_t hash, uint64_t shift) const {
    return (hash ^ shift << 24) * kOdd >> slot_shift_;
  }
  bool try_to_place(const std::vector<Entry>& entries);

  uint64_t multiplier_ = 0x9E3779B97F4A7C15;
  int group_shift_, slot_shift_;
  std::vector<Group> groups_;
  std::vector<Entry> slots_;
};

}  // namespace tfpp
