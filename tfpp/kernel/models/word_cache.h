// Remembers the ids of words. One call holds a cache at a time, so it needs no locks.
#pragma once

#include <sys/mman.h>

#include <array>
#include <string_view>

#include "base/buffer.h"

namespace tfpp {

class WordCache {
 public:
  static constexpr size_t kMaxWordBytes = 255;
  static constexpr size_t kInlineBytes = 15, kInlineIds = 4;
  // The top byte of each inline id holds something else.
  static constexpr uint32_t kIdMask = 0xFFFFFF;

  // A short word itself, or the hash of a long one; the size is in the top byte.
  struct Key {
    uint64_t low, high;
    bool operator==(const Key& other) const {
      return ((low ^ other.low) | (high ^ other.high)) == 0;
    }
  };

  struct Slot {
    // Up to kInlineIds ids of a short word are inline. Otherwise values[0] is a place in the
    // arena, which holds values[2] ids, and then the bytes of a long word.
    size_t inline_count() const { return values[0] >> 24; }
    // The model's own remark on the word.
    uint8_t note() const { return values[1] >> 24; }

    Key key;
    std::array<uint32_t, kInlineIds> values;
  };

  // One cache line; the first slot holds the older word.
  struct alignas(64) Bucket {
    Slot slots[2];
  };

  WordCache() {
    // Mapped pages are zero and cost nothing until used.
    mapping_ =
        mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    const uintptr_t aligned = (reinterpret_cast<uintptr_t>(mapping_) + kHugePage - 1) & -kHugePage;
    buckets_ = reinterpret_cast<Bucket*>(aligned);
    arena_ = reinterpret_cast<int32_t*>(buckets_ + kBuckets);
    prefer_huge_pages(buckets_, kUsedBytes);
  }
  WordCache(const WordCache&) = delete;
  WordCache& operator=(const WordCache&) = delete;
  ~WordCache() { munmap(mapping_, kMappedBytes); }

  // Reads up to 16 bytes past the word, so it must lie in a Buffer.
  static Key key_of(const char* word, size_t size) {
    if (size > kInlineBytes) return long_key(word, size);
    const char* mask = reinterpret_cast<const char*>(kOnesThenZeros) + 16 - size;
    return {load<uint64_t>(word) & load<uint64_t>(mask),
            (load<uint64_t>(word + 8) & load<uint64_t>(mask + 8)) | uint64_t{size} << 56};
  }

  Bucket& bucket_of(Key key) const {
    const uint64_t mixed = (key.low ^ (key.low >> 29) ^ key.high * kOdd) * kOtherOdd;
    return buckets_[mixed >> (64 - kBucketBits)];
  }

  // Appends the ids of a word and returns its slot, or returns null if it is not there.
  const Slot* find(const Bucket& bucket, Key key, std::string_view word,
                   Buffer<int32_t>& ids) const {
    const Slot& slot = bucket.slots[bucket.slots[1].key == key];
    if (!(slot.key == key)) return nullptr;
    if (slot.inline_count() > 0) {
      ids.set_end(copy_inline(slot, ids.room(kInlineIds)));
      return &slot;
    }
    const int32_t* stored = arena_ + slot.values[0];
    const size_t count = slot.values[2];
    if (word.size() > kInlineBytes && std::memcmp(stored + count, word.data(), word.size()) != 0) {
      return nullptr;
    }
    ids.append(stored, count);
    return &slot;
  }

  // Writes kInlineIds values, and returns the end of those that count.
  static int32_t* copy_inline(const Slot& slot, int32_t* target) {
    auto ids = slot.values;
    for (uint32_t& id : ids) id &= kIdMask;
    std::memcpy(target, &ids, sizeof ids);
    return target + slot.inline_count();
  }

  void insert(Bucket& bucket, Key key, std::string_view word, const int32_t* ids, size_t count,
              uint8_t note) {
    Slot slot = {key, {}};
    if (word.size() <= kInlineBytes && count - 1 < kInlineIds) {
      std::copy_n(ids, count, slot.values.begin());
      slot.values[0] |= count << 24;
    } else {
      const size_t word_bytes = word.size() > kInlineBytes ? word.size() : 0;
      const size_t needed = count + (word_bytes + 3) / 4;
      if (arena_used_ + needed > kArenaSize) clear();
      slot.values = {static_cast<uint32_t>(arena_used_), 0, static_cast<uint32_t>(count), 0};
      std::copy_n(ids, count, arena_ + arena_used_);
      std::memcpy(arena_ + arena_used_ + count, word.data(), word_bytes);
      arena_used_ += needed;
    }
    slot.values[1] |= uint32_t{note} << 24;
    // Frequent words tend to come first, so the first slot is given up only now and then.
    const bool takes_first = bucket.slots[0].key.high == 0 || ++insertions_ % 8 == 0;
    bucket.slots[takes_first ? 0 : 1] = slot;
  }

 private:
  static constexpr int kBucketBits = 17;
  static constexpr size_t kBuckets = size_t{1} << kBucketBits;
  static constexpr size_t kArenaSize = 3 << 19;
  static constexpr size_t kUsedBytes = kBuckets * sizeof(Bucket) + kArenaSize * sizeof(int32_t);
  static constexpr size_t kMappedBytes = kUsedBytes + kHugePage;
  static_assert(kMappedBytes <= 16 << 20, "docs/limits.md promises at most 16 MiB");
  static constexpr uint64_t kOdd = 0x9E3779B97F4A7C15, kOtherOdd = 0xD6E8FEB86659FD93;
  static constexpr uint64_t kOnesThenZeros[4] = {~uint64_t{0}, ~uint64_t{0}, 0, 0};

  static Key long_key(const char* word, size_t size) {
    size = std::min(size, kMaxWordBytes);
    uint64_t hash = load<uint64_t>(word + size - 8);
    for (size_t at = 0; at + 8 < size; at += 8) {
      hash *= kOdd;
      hash = (hash << 31 | hash >> 33) ^ load<uint64_t>(word + at);
    }
    return {hash, uint64_t{size} << 56};
  }

  void clear() {
    std::memset(static_cast<void*>(buckets_), 0, kBuckets * sizeof(Bucket));
    arena_used_ = 0;
  }

  void* mapping_;
  Bucket* buckets_;
  int32_t* arena_;
  size_t arena_used_ = 0;
  size_t insertions_ = 0;
};

}  // namespace tfpp
