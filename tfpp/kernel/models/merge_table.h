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

// From a pair of ids to their merge, by open addressing.
class MergeTable {
 public:
  struct Entry {
    int32_t left = kNoId, right = kNoId;
    Merge merge;
  };

  // Of entries for the same pair, the last wins.
  explicit MergeTable(const std::vector<Entry>& entries) {
    while ((size_t{1} << bits_) < entries.size() * 2) ++bits_;
    slots_.resize(size_t{1} << bits_);
    filter_.resize(slots_.size() * kFilterBitsPerSlot / 64);
    for (const Entry& entry : entries) {
      const uint64_t hash = hash_of(entry.left, entry.right);
      slots_[slot_of(hash, entry.left, entry.right)] = entry;
      filter_[filter_bit(hash) / 64] |= uint64_t{1} << filter_bit(hash) % 64;
    }
  }

  Merge find(int32_t left, int32_t right) const {
    const uint64_t hash = hash_of(left, right);
    if (!(filter_[filter_bit(hash) / 64] >> filter_bit(hash) % 64 & 1)) return {};
    return slots_[slot_of(hash, left, right)].merge;
  }

 private:
  // Most pairs have no merge, and the filter says so without leaving the processor's cache.
  static constexpr int kFilterExtraBits = 3, kFilterBitsPerSlot = 1 << kFilterExtraBits;

  static uint64_t hash_of(uint32_t left, uint32_t right) {
    return (uint64_t{left} << 24 ^ right) * 0x9E3779B97F4A7C15;
  }
  size_t filter_bit(uint64_t hash) const { return hash >> (64 - bits_ - kFilterExtraBits); }

  // The pair's slot, or the empty one where it would go.
  size_t slot_of(uint64_t hash, int32_t left, int32_t right) const {
    size_t slot = hash >> (64 - bits_);
    while ((slots_[slot].left != left || slots_[slot].right != right) &&
           slots_[slot].left != kNoId) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  int bits_ = 4;
  std::vector<Entry> slots_;
  std::vector<uint64_t> filter_;
};

}  // namespace tfpp
