#include "models/merge_table.h"

#include <functional>
#include <numeric>

#include "base/error.h"

namespace tfpp {

MergeTable::MergeTable(std::vector<uint64_t> entries) {
  std::sort(entries.begin(), entries.end(), std::greater<>());
  const auto is_same_pair = [](uint64_t a, uint64_t b) { return (a ^ b) <= kNever; };
  entries.erase(std::unique(entries.begin(), entries.end(), is_same_pair), entries.end());
  size_ = entries.size();
  check_stored(entries.size() < 1 << 25, "it has too many merges");
  // Five slots for every four entries, and a group for every four slots.
  slots_.resize((entries.size() * 5 / 16 + 16) * 4);
  // Hardly any list needs a second try, unless it was made to collide.
  for (int tries = 0; !try_to_place(entries); ++tries) {
    check_stored(tries < 16, "its merges cannot be hashed");
    multiplier_ *= kOdd;
  }
}

bool MergeTable::try_to_place(const std::vector<uint64_t>& entries) {
  slots_.assign(slots_.size(), UINT64_MAX);
  groups_.assign(slots_.size() / 4, {});
  const View table = view();

  // Sorts the entries by group; group i then has those from starts[i] to starts[i + 1].
  std::vector<uint32_t> starts(groups_.size() + 1);
  for (const uint64_t entry : entries) ++starts[table.group_of(table.hash_of(entry))];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<uint64_t> grouped(entries.size());
  for (const uint64_t entry : entries)
    grouped[--starts[table.group_of(table.hash_of(entry))]] = entry;

  // The largest groups go first, while most slots are free.
  std::vector<uint32_t> order(groups_.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](uint32_t a, uint32_t b) {
    return starts[a + 1] - starts[a] > starts[b + 1] - starts[b];
  });
  std::vector<bool> is_taken(slots_.size());
  for (const uint32_t index : order) {
    Group& group = groups_[index];
    const auto slot = [&](uint32_t at) {
      return table.slot_of(table.hash_of(grouped[at]), group.seed);
    };
    const uint32_t first = starts[index], end = starts[index + 1];
    for (uint32_t at = first; at < end;) {
      if (!is_taken[slot(at)]) {
        is_taken[slot(at++)] = true;
        continue;
      }
      while (at > first) is_taken[slot(--at)] = false;
      if (++group.seed == 0) return false;
    }
    for (uint32_t at = first; at < end; ++at) {
      slots_[slot(at)] = grouped[at];
      group.filter |= 1 << filter_bit(table.hash_of(grouped[at]));
    }
  }
  return true;
}

}  // namespace tfpp
