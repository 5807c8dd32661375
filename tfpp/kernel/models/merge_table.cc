#include "models/merge_table.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace tfpp {

MergeTable::MergeTable(std::vector<Entry> entries) {
  std::reverse(entries.begin(), entries.end());
  std::stable_sort(entries.begin(), entries.end(),
                   [](const Entry& a, const Entry& b) { return a.pair < b.pair; });
  entries.erase(std::unique(entries.begin(), entries.end(),
                            [](const Entry& a, const Entry& b) { return a.pair == b.pair; }),
                entries.end());
  int bits = 6;
  while ((size_t{1} << bits) * 4 < entries.size() * 5) ++bits;
  slot_shift_ = 64 - bits;
  group_shift_ = slot_shift_ + 2;
  // Hardly any list needs a second try, unless it was made to collide.
  for (int tries = 0; !try_to_place(entries); ++tries) {
    check_stored(tries < 16, "its merges cannot be hashed");
    multiplier_ *= kOdd;
  }
}

bool MergeTable::try_to_place(const std::vector<Entry>& entries) {
  slots_.assign(size_t{1} << (64 - slot_shift_), {});
  groups_.assign(size_t{1} << (64 - group_shift_), {});
  const auto hash_of = [&](const Entry& entry) { return entry.pair * multiplier_; };

  // Sorts the entries by group; group i then has those from starts[i] to starts[i + 1].
  std::vector<uint32_t> starts(groups_.size() + 1);
  for (const Entry& entry : entries) ++starts[hash_of(entry) >> group_shift_];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Entry> grouped(entries.size());
  for (const Entry& entry : entries) grouped[--starts[hash_of(entry) >> group_shift_]] = entry;

  // The largest groups go first, while most slots are free.
  std::vector<uint32_t> order(groups_.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
    return starts[a + 1] - starts[a] > starts[b + 1] - starts[b];
  });
  std::vector<bool> is_taken(slots_.size());
  for (const uint32_t index : order) {
    Group& group = groups_[index];
    const auto slot = [&](uint32_t at) { return slot_of(hash_of(grouped[at]), group.shift); };
    const uint32_t first = starts[index], end = starts[index + 1];
    for (uint32_t at = first; at < end;) {
      if (!is_taken[slot(at)]) {
        is_taken[slot(at++)] = true;
        continue;
      }
      while (at > first) is_taken[slot(--at)] = false;
      if (++group.shift == 0) return false;
    }
    for (uint32_t at = first; at < end; ++at) {
      slots_[slot(at)] = grouped[at];
      group.filter |= 1 << filter_bit(hash_of(grouped[at]));
    }
  }
  return true;
}

}  // namespace tfpp
