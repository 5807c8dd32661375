#include "base/trie.h"

#include <algorithm>

namespace tfpp {
namespace {

// Hands out places in the double array.
class SlotAllocator {
 public:
  // Returns a base at which base + label was free for each of the ascending labels.
  uint32_t place(const std::vector<uint8_t>& labels) {
    while (!(free_from(first_free_) & 1)) ++first_free_;
    // Only a node with a single child fills the early holes. Searching them for room for several
    // children would take quadratic time.
    size_t start = labels.size() == 1 ? first_free_ : std::max(first_free_, end_ - kWindow);
    for (start -= labels[0];; start += 64) {
      uint64_t fitting = ~uint64_t{0};
      for (size_t index = 0; index < labels.size() && fitting; ++index) {
        fitting &= free_from(start + labels[index]);
      }
      if (fitting == 0) continue;
      const size_t base = start + __builtin_ctzll(fitting);
      for (const size_t label : labels)
        used_[(base + label) / 64] |= uint64_t{1} << (base + label) % 64;
      end_ = std::max(end_, base + 256);
      return base;
    }
  }

  // Above every base + byte.
  size_t end() const { return end_; }

 private:
  static constexpr size_t kWindow = 1024;

  // A bit for each of the 64 slots from `slot` on.
  uint64_t free_from(size_t slot) {
    if (used_.size() < slot / 64 + 2) used_.resize(slot / 32 + 2);
    const int shift = slot % 64;
    return ~(used_[slot / 64] >> shift | used_[slot / 64 + 1] << 1 << (63 - shift));
  }

  std::vector<uint64_t> used_;
  size_t first_free_ = 256;  // so that no base is negative
  size_t end_ = kWindow;
};

}  // namespace

Trie::Trie(const std::vector<std::string_view>& keys) {
  std::vector<std::pair<std::string_view, int32_t>> sorted;
  for (size_t id = 0; id < keys.size(); ++id) {
    if (!keys[id].empty()) sorted.emplace_back(keys[id], id);
  }
  std::sort(sorted.begin(), sorted.end());

  // The keys from `begin` to `end` share `depth` bytes, which lead to `node`.
  struct Group {
    size_t node, begin, end, depth;
  };
  SlotAllocator slots;
  nodes_.resize(slots.end());
  std::vector<Group> pending = {{kRoot, 0, sorted.size(), 0}};
  std::vector<uint8_t> labels;
  std::vector<size_t> bounds;
  while (!pending.empty()) {
    const Group group = pending.back();
    pending.pop_back();
    labels.clear();
    bounds.clear();
    for (size_t index = group.begin; index < group.end; ++index) {
      const auto& [key, id] = sorted[index];
      if (key.size() == group.depth) {
        nodes_[group.node].id = id;
      } else if (labels.empty() || labels.back() != static_cast<uint8_t>(key[group.depth])) {
        labels.push_back(key[group.depth]);
        bounds.push_back(index);
      }
    }
    if (labels.empty()) continue;
    bounds.push_back(group.end);
    const uint32_t base = slots.place(labels);
    nodes_.resize(slots.end());
    nodes_[group.node].base = base;
    for (size_t index = 0; index < labels.size(); ++index) {
      const size_t node = base + labels[index];
      nodes_[node].parent = group.node;
      pending.push_back({node, bounds[index], bounds[index + 1], group.depth + 1});
    }
  }
}

}  // namespace tfpp
