// BPE's table from a pair of ids to the rank of their merge.
//
// Whether a pair merges is too hard for the processor to predict, so a lookup must not branch. The
// table is therefore a perfect hash: each small group of pairs has a seed, chosen so that all of
// them get free slots.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/large_vector.h"

namespace tfpp {

class MergeTable {
 public:
  static constexpr int kIdBits = 21, kRankBits = 22;
  static constexpr uint32_t kNever = (1 << kRankBits) - 1;

  // An entry is two ids and a rank, in 64 bits.
  static uint64_t entry_of(uint64_t left, uint64_t right, uint64_t rank) {
    return (left << kIdBits | right) << kRankBits | rank;
  }

  // Of entries for the same pair, that with the highest rank wins.
  explicit MergeTable(std::vector<uint64_t> entries);

  struct Group {
    uint16_t seed, filter;
  };

  // A copy that a loop can keep in registers.
  struct View {
    uint32_t rank_of(uint32_t left, uint32_t right) const {
      const uint64_t pair = entry_of(left, right, 0);
      return rank_in(*slot_for(pair), pair);
    }

    // The same in steps, for a caller that has other work to do while each load takes its time.
    const Group* group_for(uint64_t pair) const { return &groups[group_of(hash_of(pair))]; }
    const uint64_t* slot_for(uint64_t pair) const {
      const uint64_t hash = hash_of(pair);
      const Group group = groups[group_of(hash)];
      // Most pairs without a merge go to slot 0, which stays in the processor's cache.
      const size_t may_exist = group.filter >> filter_bit(hash) & 1;
      return &slots[slot_of(hash, group.seed) & -may_exist];
    }
    static uint32_t rank_in(uint64_t slot, uint64_t pair) {
      return std::min<uint64_t>(slot ^ pair, kNever);
    }

    uint64_t hash_of(uint64_t entry) const { return (entry >> kRankBits) * multiplier; }
    size_t group_of(uint64_t hash) const { return (hash >> 32) * slot_count >> 34; }
    size_t slot_of(uint64_t hash, uint64_t seed) const {
      return ((hash ^ seed) * kOdd >> 32) * slot_count >> 32;
    }

    uint64_t multiplier;
    size_t slot_count;
    const Group* groups;
    const uint64_t* slots;
  };

  size_t size() const { return size_; }
  View view() const { return {multiplier_, slots_.size(), groups_.data(), slots_.data()}; }

 private:
  static constexpr uint64_t kOdd = 0xD6E8FEB86659FD93;

  static int filter_bit(uint64_t hash) { return hash >> 32 & 15; }
  bool try_to_place(const std::vector<uint64_t>& entries);

  uint64_t multiplier_ = 0x9E3779B97F4A7C15;
  size_t size_;
  LargeVector<Group> groups_;
  LargeVector<uint64_t> slots_;
};

}  // namespace tfpp
