// A hash table from words to their ids. Most words of a text have been seen before, so most never
// reach the model.
//
// A short word with few ids is stored "inline", in its slot. Others are stored in an arena that the
// slot points to. Lookups compare the whole word, so a hash collision cannot give wrong ids. Each
// workspace has a cache of its own, so there are no locks.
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
  // The top bytes of the inline ids hold their count and their stability.
  static constexpr uint32_t kIdMask = 0xFFFFFF;

  // A short word itself, or the hash of a long one; the size is in the top byte.
  struct Key {
    uint64_t low, high;
    bool operator==(const Key& other) const {
      return ((low ^ other.low) | (high ^ other.high)) == 0;
    }
  };

  struct alignas(32) Slot {
    // Up to kInlineIds ids of a short word are inline. Otherwise values[0] is a place in the
    // arena, which holds values[2] ids, and then the bytes of a long word.
    size_t inline_count() const { return top_byte(0); }
    // In how many contexts the ids are right; see cached_words.h.
    uint8_t stability() const { return top_byte(1); }
    uint8_t top_byte(int index) const {
      return reinterpret_cast<const uint8_t*>(values)[4 * index + 3];
    }

    Key key;
    uint32_t values[kInlineIds];
  };

  WordCache() {
    // Mapped pages are zero and cost nothing until used.
    mapping_ =
        mmap(nullptr, kMappedBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) throw std::bad_alloc();
    const uintptr_t aligned = (reinterpret_cast<uintptr_t>(mapping_) + kHugePage - 1) & -kHugePage;
    slots_ = reinterpret_cast<Slot*>(aligned);
    arena_ = reinterpret_cast<int32_t*>(slots_ + kMaxSlots);
    prefer_huge_pages(slots_, kUsedBytes);
  }
  WordCache(const WordCache&) = delete;
  WordCache& operator=(const WordCache&) = delete;
  ~WordCache() { munmap(mapping_, kMappedBytes); }

  // Both read up to 16 bytes past the word, so it must lie in a Buffer. For a long word, the first
  // gives a key that no inline ids have.
  static Key short_key(const char* word, size_t size) {
    const Masks& masks = kMasks[std::min(size, kInlineBytes + 1)];
    return {load<uint64_t>(word) & masks.low, (load<uint64_t>(word + 8) & masks.high) | masks.size};
  }
  static Key key_of(const char* word, size_t size) {
    return size > kInlineBytes ? long_key(word, size) : short_key(word, size);
  }

  // Only the high bits of the hash are well mixed.
  static constexpr int kRotation = 27;
  static constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  static uint64_t hash_of(Key key) {
    return (key.low ^ (key.high << kRotation | key.high >> (64 - kRotation))) * kOdd;
  }

  // Gives a word's own slot. The word may also be in the other slot of that cache line.
  struct Table {
    Slot& operator[](Key key) const { return slots[hash_of(key) >> shift]; }
    Slot* slots;
    int shift;
  };
  // A copy that a loop can keep in a register.
  Table table() const { return {slots_, 64 - slot_bits_}; }

  // Appends the ids of a word and returns its slot, or returns null if it is not there.
  const Slot* find(Key key, std::string_view word, Buffer<int32_t>& ids) {
    Slot& slot = table()[key];
    if (!(slot.key == key)) {
      if (!(other_slot(slot).key == key)) return nullptr;
      std::swap(slot, other_slot(slot));
    }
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
    using Ids = uint32_t __attribute__((vector_size(sizeof slot.values)));
    const Ids ids = load<Ids>(slot.values) & kIdMask;
    std::memcpy(target, &ids, sizeof ids);
    return target + slot.inline_count();
  }

  // `ids` must lie in a Buffer.
  void insert(Key key, std::string_view word, const int32_t* ids, size_t count, uint8_t stability) {
    Slot slot = {key, {}};
    if (word.size() <= kInlineBytes && count - 1 < kInlineIds) {
      std::memcpy(&slot.values, ids, sizeof slot.values);
      for (uint32_t& id : slot.values) id &= kIdMask;
      slot.values[0] |= count << 24;
    } else {
      const size_t word_bytes = word.size() > kInlineBytes ? word.size() : 0;
      const size_t needed = count + (word_bytes + 3) / 4;
      if (arena_used_ + needed > kArenaSize) clear_arena();
      slot = {key, {static_cast<uint32_t>(arena_used_), 0, static_cast<uint32_t>(count), 0}};
      std::copy_n(ids, count, arena_ + arena_used_);
      std::memcpy(arena_ + arena_used_ + count, word.data(), word_bytes);
      arena_used_ += needed;
    }
    slot.values[1] |= uint32_t{stability} << 24;
    if (++insertions_ > slot_count() && slot_count() < kMaxSlots) grow();
    place(slot);
  }

 private:
  // The table starts small, so that a short job touches little memory, and grows once it is full.
  static constexpr int kFirstSlotBits = 18, kMaxSlotBits = 20;
  static constexpr size_t kMaxSlots = size_t{1} << kMaxSlotBits;
  static constexpr size_t kArenaSize = 7 << 19;
  static constexpr size_t kUsedBytes = kMaxSlots * sizeof(Slot) + kArenaSize * sizeof(int32_t);
  static constexpr size_t kMappedBytes = kUsedBytes + kHugePage;
  static_assert(kMappedBytes <= 48 << 20, "docs/limits.md promises at most 48 MiB");

  struct alignas(32) Masks {
    uint64_t low, high, size;
  };
  static constexpr std::array<Masks, kInlineBytes + 2> kMasks = [] {
    std::array<Masks, kInlineBytes + 2> masks = {};
    for (uint64_t size = 0; size < masks.size(); ++size) {
      masks[size].size = size << 56;
      for (size_t at = 0; at < size; ++at) {
        (at < 8 ? masks[size].low : masks[size].high) |= uint64_t{0xFF} << at % 8 * 8;
      }
    }
    return masks;
  }();

  static Key long_key(const char* word, size_t size) {
    size = std::min(size, kMaxWordBytes);
    uint64_t hash = load<uint64_t>(word + size - 8);
    for (size_t at = 0; at + 8 < size; at += 8) {
      hash *= kOdd;
      hash = (hash << 31 | hash >> 33) ^ load<uint64_t>(word + at);
    }
    return {hash, uint64_t{size} << 56};
  }

  Slot& other_slot(const Slot& slot) const { return slots_[(&slot - slots_) ^ 1]; }

  size_t slot_count() const { return size_t{1} << slot_bits_; }

  // Most new words never come again, so they do not evict the word in their own slot. They go into
  // the other slot of the cache line, and `find` swaps the two on a hit.
  void place(const Slot& slot) {
    Slot &own = table()[slot.key], &other = other_slot(own);
    const bool is_other_in_its_own_slot = other.key.high != 0 && &table()[other.key] == &other;
    (own.key.high == 0 || is_other_in_its_own_slot ? own : other) = slot;
  }

  // A word moves to about four times its place, so going backward overwrites nothing.
  __attribute__((noinline)) void grow() {
    const size_t old_count = slot_count();
    slot_bits_ = kMaxSlotBits;
    for (size_t end = old_count; end > 0; end -= 2) {
      const Slot pair[] = {std::exchange(slots_[end - 2], {}), std::exchange(slots_[end - 1], {})};
      for (const Slot& slot : pair) {
        if (slot.key.high != 0) place(slot);
      }
    }
  }

  // The words with inline ids stay.
  __attribute__((noinline)) void clear_arena() {
    for (size_t index = 0; index < slot_count(); ++index) {
      if (slots_[index].inline_count() == 0) slots_[index] = {};
    }
    arena_used_ = 0;
  }

  void* mapping_;
  Slot* slots_;
  int32_t* arena_;
  size_t arena_used_ = 0, insertions_ = 0;
  int slot_bits_ = kFirstSlotBits;
};

}  // namespace tfpp
