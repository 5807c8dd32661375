// The hot loop: from words to ids through the cache.
#pragma once

#include "models/model.h"

namespace tfpp {

// Takes many words at a time: first the ids of all that the cache holds inline, then the others,
// all at once so that their loads from memory overlap, and last it puts the two together.
//
// A word's ids may depend on the text before it, so each cached word has a note that says when they
// hold. `encoder` provides
//   kWordsAtOnce;
//   void encode_alone(batch): encodes each word as if nothing came before, and sets its note;
//   int least_note(size): from which note on ids hold anywhere in the next `size` bytes;
//   void encode_here(word): for a word with a lesser note, or one that is too long to cache. It
//       leaves its result in `scratch.pieces`.
template <typename Encoder>
class CachedWords {
 public:
  CachedWords(WordCache& cache, Encoder& encoder, ModelScratch& scratch, Buffer<int32_t>& ids)
      : cache_(cache), encoder_(encoder), scratch_(scratch), ids_(ids) {}

  void encode(const Words& words) {
    const char* const text = words.text->bytes.data();
    for (size_t first = 0; first < words.list.size(); first += Encoder::kWordsAtOnce) {
      const Word* const list = &words.list[first];
      const size_t count = std::min(Encoder::kWordsAtOnce, words.list.size() - first);
      const int least_note = encoder_.least_note(list[count - 1].end - list[0].begin);
      copy_inline_ids(text, list, count, least_note);
      if (scratch_.misses.empty()) continue;
      answer_misses(text);
      splice(text, least_note);
    }
  }

 private:
  using Miss = ModelScratch::Miss;

  // Whether a word is there is too hard to predict for a branch.
  void copy_inline_ids(const char* text, const Word* list, size_t count, int least_note) {
    int32_t* next = ids_.room(count * WordCache::kInlineIds);
    scratch_.misses.clear();
    Miss* miss = scratch_.misses.room(count);
    const WordCache::Table table = cache_.table();
    // Each word's cache line is requested this many words before it is needed.
    constexpr size_t kAhead = 32;
    WordCache::Key keys[kAhead];
    const WordCache::Slot* slots[kAhead];
    const auto request = [&](size_t index) {
      const Word word = list[index];
      const WordCache::Key key = WordCache::short_key(text + word.begin, word.end - word.begin);
      __builtin_prefetch(slots[index % kAhead] = &table[keys[index % kAhead] = key]);
    };
    const auto copy = [&](size_t index) {
      const WordCache::Key key = keys[index % kAhead];
      const WordCache::Slot* slot = slots[index % kAhead];
      const size_t is_usable = size_t{slot->key == key} & (slot->note() >= least_note);
      const size_t found = slot->inline_count() & -is_usable;
      WordCache::copy_inline(*slot, next);
      miss->word = list + index;
      miss->place = next;
      miss += found == 0;
      next += found;
    };
    size_t index = 0;
    for (; index < std::min(kAhead, count); ++index) request(index);
    for (; index < count; ++index) {
      copy(index - kAhead);
      request(index);
    }
    for (index -= std::min(kAhead, count); index < count; ++index) copy(index);
    ids_.set_end(next);
    scratch_.misses.set_end(miss);
  }

  __attribute__((noinline)) void answer_misses(const char* text) {
    WordBatch& batch = scratch_.batch;
    batch.words.clear();
    batch.ids.clear();
    const WordCache::Table table = cache_.table();
    for (Miss& miss : scratch_.misses) {
      miss.key = WordCache::key_of(text + miss.word->begin, miss.word->end - miss.word->begin);
      __builtin_prefetch(&table[miss.key]);
    }
    for (Miss& miss : scratch_.misses) {
      const std::string_view word = view(text, miss);
      miss.asked = kNotAsked;
      miss.answer = {0, 0, -1};
      if (word.size() > WordCache::kMaxWordBytes) continue;
      const uint32_t begin = batch.ids.size();
      if (const WordCache::Slot* slot = cache_.find(miss.key, word, batch.ids)) {
        miss.answer = {begin, static_cast<uint32_t>(batch.ids.size()), slot->note()};
        continue;
      }
      // A rare word often comes again soon. What this table holds from earlier batches is harmless.
      uint16_t& asked = scratch_.asked[WordCache::hash_of(miss.key) >> 54];
      if (asked >= batch.words.size() || batch.words[asked].text != word) {
        asked = batch.words.size();
        batch.words.push({word, miss.key, {}});
      }
      miss.asked = asked;
    }
    if (batch.words.empty()) return;
    encoder_.encode_alone(batch);
    for (const auto& [word, key, answer] : batch.words) {
      cache_.insert(key, word, batch.ids.data() + answer.begin, answer.end - answer.begin,
                    answer.note);
    }
  }

  __attribute__((noinline)) void splice(const char* text, int least_note) {
    const WordBatch& batch = scratch_.batch;
    Buffer<int32_t>& hits = scratch_.hits;
    const int32_t* const start = scratch_.misses[0].place;
    hits.resize(0);
    hits.append(start, ids_.end() - start);
    for (Miss& miss : scratch_.misses) miss.hits_before = miss.place - start;
    ids_.set_end(start);
    size_t copied = 0;
    for (const Miss& miss : scratch_.misses) {
      append(hits, std::exchange(copied, miss.hits_before), miss.hits_before);
      const WordBatch::Answer answer =
          miss.asked == kNotAsked ? miss.answer : batch.words[miss.asked].answer;
      if (answer.note >= least_note) {
        if (answer.begin < answer.end) append(batch.ids, answer.begin, answer.end);
        continue;
      }
      encoder_.encode_here(view(text, miss));
      append_ids(scratch_.pieces, ids_);
    }
    append(hits, copied, hits.size());
  }

  void append(const Buffer<int32_t>& source, size_t begin, size_t end) {
    int32_t* const target = ids_.room(end - begin);
    // Both Buffers have this much to spare, and a fixed size needs no call.
    constexpr size_t kStep = 16;
    size_t done = 0;
    do {
      std::memcpy(target + done, source.data() + begin + done, kStep * sizeof(int32_t));
    } while ((done += kStep) < end - begin);
    ids_.set_end(target + (end - begin));
  }

  static std::string_view view(const char* text, const Miss& miss) {
    return {text + miss.word->begin, miss.word->end - miss.word->begin};
  }

  static constexpr uint32_t kNotAsked = UINT32_MAX;

  WordCache& cache_;
  Encoder& encoder_;
  ModelScratch& scratch_;
  Buffer<int32_t>& ids_;
};

}  // namespace tfpp
