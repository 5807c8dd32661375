// A std::vector that asks for huge pages, which makes random reads of a large table faster.
#pragma once

#include <vector>

#include "base/buffer.h"

namespace tfpp {

template <typename T>
struct HugePageAllocator {
  using value_type = T;

  HugePageAllocator() = default;
  template <typename Other>
  explicit HugePageAllocator(const HugePageAllocator<Other>&) {}

  static T* allocate(size_t count) {
    const size_t bytes = count * sizeof(T), rounded = (bytes + kHugePage - 1) & -kHugePage;
    const bool is_large = bytes >= kHugePage / 4;
    void* block = is_large ? std::aligned_alloc(kHugePage, rounded) : std::malloc(bytes);
    if (block == nullptr) throw std::bad_alloc();
    if (is_large) prefer_huge_pages(block, rounded);
    return static_cast<T*>(block);
  }
  static void deallocate(T* block, size_t) { std::free(block); }

  bool operator==(const HugePageAllocator&) const { return true; }
  bool operator!=(const HugePageAllocator&) const { return false; }
};

template <typename T>
using LargeVector = std::vector<T, HugePageAllocator<T>>;

}  // namespace tfpp
