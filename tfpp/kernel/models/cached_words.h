// The hot loop: from words to ids through the cache.
#pragma once

#include "models/model.h"

namespace tfpp {

// A word's ids may depend on the text before it, so each cached word has a note that says when they
// hold. `encoder` provides
//   uint8_t encode_alone(word): encodes as if nothing came before, and returns the note;
//   int least_note(size): from which note on ids hold anywhere in the next `size` bytes;
//   void encode_here(word): for a word with a lesser note, or one that is too long to cache.
// Both leave their result in `pieces`.
template <typename Encoder>
class CachedWords {
 public:
  CachedWords(WordCache& cache, Encoder& encoder, const Buffer<Piece>& pieces, Buffer<int32_t>& ids)
      : cache_(cache), encoder_(encoder), pieces_(pieces), ids_(ids) {}

  void encode(const Words& words) {
    const char* const text = words.text->bytes.data();
    for (size_t first = 0; first < words.list.size(); first += kGroup) {
      const Word* const group = &words.list[first];
      const size_t count = std::min(kGroup, words.list.size() - first);
      // All of a group's cache lines are requested before the first is needed.
      WordCache::Key keys[kGroup];
      WordCache::Bucket* buckets[kGroup];
      for (size_t index = 0; index < count; ++index) {
        const Word word = group[index];
        keys[index] = WordCache::key_of(text + word.begin, word.end - word.begin);
        buckets[index] = &cache_.bucket_of(keys[index]);
        __builtin_prefetch(buckets[index]);
      }
      const int least_note = encoder_.least_note(group[count - 1].end - group[0].begin);
      int32_t* next = ids_.room(count * WordCache::kInlineIds);
      for (size_t index = 0; index < count; ++index) {
        const WordCache::Key key = keys[index];
        const WordCache::Slot& slot = buckets[index]->slots[buckets[index]->slots[1].key == key];
        const bool is_usable =
            slot.key == key && slot.inline_count() > 0 && slot.note() >= least_note;
        if (__builtin_expect(is_usable, true)) {
          next = WordCache::copy_inline(slot, next);
          continue;
        }
        ids_.set_end(next);
        encode_slowly(words.view(group[index]), key, *buckets[index], least_note);
        next = ids_.room(count * WordCache::kInlineIds);
      }
      ids_.set_end(next);
    }
  }

 private:
  static constexpr size_t kGroup = 64;

  __attribute__((noinline)) void encode_slowly(std::string_view word, WordCache::Key key,
                                               WordCache::Bucket& bucket, int least_note) {
    const size_t start = ids_.size();
    if (word.size() <= WordCache::kMaxWordBytes) {
      uint8_t note;
      if (const WordCache::Slot* slot = cache_.find(bucket, key, word, ids_)) {
        note = slot->note();
      } else {
        note = encoder_.encode_alone(word);
        append_pieces();
        cache_.insert(bucket, key, word, ids_.data() + start, ids_.size() - start, note);
      }
      if (note >= least_note) return;
      ids_.resize(start);
    }
    encoder_.encode_here(word);
    append_pieces();
  }

  void append_pieces() {
    int32_t* next = ids_.room(pieces_.size());
    for (const Piece& piece : pieces_) *next++ = piece.id;
    ids_.set_end(next);
  }

  WordCache& cache_;
  Encoder& encoder_;
  const Buffer<Piece>& pieces_;
  Buffer<int32_t>& ids_;
};

}  // namespace tfpp
