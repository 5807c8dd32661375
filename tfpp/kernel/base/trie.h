// A trie over byte strings, which finds the tokens that a text starts with.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/large_vector.h"

namespace tfpp {

constexpr int32_t kNoId = -1;

// Maps byte strings to their index in a list, as a double array: one load for each byte.
class Trie {
 public:
  struct Match {
    int32_t id = kNoId;
    uint32_t size = 0;
  };
  static constexpr uint32_t kRoot = 0;
  static constexpr uint32_t kNowhere = UINT32_MAX;

  // Empty keys are left out. Of equal keys, the last wins.
  explicit Trie(const std::vector<std::string_view>& keys = {});

  // Calls `visit(id, size)` for each key that starts `text`, shortest first. From another node
  // than the root, it finds the rest of the keys that lead through that node.
  template <typename Visit>
  void for_each_prefix(std::string_view text, Visit visit, uint32_t node = kRoot) const {
    for (uint32_t size = 0; size < text.size();) {
      node = child(node, text[size++]);
      if (node == kNowhere) return;
      if (nodes_[node].id != kNoId) visit(nodes_[node].id, size);
    }
  }

  Match longest_prefix(std::string_view text, uint32_t node = kRoot) const {
    Match longest;
    for_each_prefix(text, [&](int32_t id, uint32_t size) { longest = {id, size}; }, node);
    return longest;
  }

  // The node that `text` leads to, or kNowhere.
  uint32_t walk(std::string_view text) const {
    uint32_t node = kRoot;
    for (size_t at = 0; at < text.size() && node != kNowhere; ++at) node = child(node, text[at]);
    return node;
  }

  int32_t find(std::string_view text) const {
    const uint32_t node = walk(text);
    return node == kNowhere ? kNoId : nodes_[node].id;
  }

  // A node's child for a byte is at `base` + byte, if that has the node as its parent.
  struct Node {
    uint32_t base = 0;
    uint32_t parent = kNowhere;
    int32_t id = kNoId;
  };
  const Node* nodes() const { return nodes_.data(); }

 private:
  uint32_t child(uint32_t node, uint8_t byte) const {
    const uint32_t slot = nodes_[node].base + byte;
    return nodes_[slot].parent == node ? slot : kNowhere;
  }

  LargeVector<Node> nodes_;
};

}  // namespace tfpp
