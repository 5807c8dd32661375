// Buffer, the growable array that the hot loops use in place of std::vector, and helpers for raw
// memory. Code that reads or writes a little past the end of an array relies on its being a Buffer.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

namespace tfpp {

constexpr size_t kHugePage = 2 << 20;

// Huge pages spare large blocks most of their page faults and TLB misses.
inline void prefer_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  const uintptr_t begin = reinterpret_cast<uintptr_t>(block), aligned = begin & ~uintptr_t{4095};
  madvise(reinterpret_cast<void*>(aligned), begin + bytes - aligned, MADV_HUGEPAGE);
#endif
}

// A vector of plain values that leaves new ones uninitialized. After any call that adds room, 64
// bytes past that room are allocated too, so that hot loops can load and store whole words there.
template <typename T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer() { std::free(data_); }

  T* data() const { return data_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](size_t index) const { return data_[index]; }
  T& back() const { return data_[size_ - 1]; }

  // Makes space for `count` more values, and returns where they go. Call `set_end` after writing
  // them.
  T* room(size_t count) {
    if (size_ + count >= capacity_) grow(size_ + count);
    return end();
  }
  void set_end(const T* new_end) { size_ = new_end - data_; }

  void clear() { size_ = 0; }
  void resize(size_t size) {
    if (size >= capacity_) grow(size);
    size_ = size;
  }
  void push(T value) {
    *room(1) = value;
    ++size_;
  }
  void append(const T* values, size_t count) {
    if (count == 0) return;
    std::memcpy(room(count), values, count * sizeof(T));
    size_ += count;
  }
  void fill(T value, size_t count) { set_end(std::fill_n(room(count), count, value)); }

 private:
  static constexpr size_t kSlackBytes = 64;

  void swap(Buffer& other) {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  __attribute__((noinline)) void grow(size_t needed) {
    const size_t capacity = std::max(needed + 16, capacity_ * 2);
    void* grown = std::realloc(data_, capacity * sizeof(T) + kSlackBytes);
    if (grown == nullptr) throw std::bad_alloc();
    if (capacity * sizeof(T) >= 4 * kHugePage) prefer_huge_pages(grown, capacity * sizeof(T));
    data_ = static_cast<T*>(grown);
    capacity_ = capacity;
  }

  T* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Copies between Buffers, and may copy more than `count` bytes. Most copies are as short as a word,
// and a memcpy of a fixed size compiles to a few instructions.
inline void copy_padded(char* target, const char* source, size_t count) {
  if (count <= 32) {
    std::memcpy(target, source, 32);
  } else {
    std::memcpy(target, source, count);
  }
}

template <typename T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

}  // namespace tfpp
