// From words to ids through the cache.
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
      scratch_.probe.run(cache_.table(), text, list, count, least_note);
      if (scratch_.probe.missed_places.empty()) {
        append(scratch_.probe.ids, 0, scratch_.probe.ids.size());
        continue;
      }
      answer_misses(text, list);
      splice(least_note);
    }
  }

 private:
  using Miss = ModelScratch::Miss;

  __attribute__((noinline)) void answer_misses(const char* text, const Word* list) {
    WordBatch& batch = scratch_.batch;
    batch.words.clear();
    batch.ids.clear();
    const WordCache::Table table = cache_.table();
    const Probe& probe = scratch_.probe;
    scratch_.misses.resize(probe.missed_places.size());
    for (size_t index = 0; index < scratch_.misses.size(); ++index) {
      const Word word = list[~probe.ids[probe.missed_places[index]]];
      Miss& miss = scratch_.misses[index];
      miss.word = {text + word.begin, word.end - word.begin};
      miss.key = WordCache::key_of(miss.word.data(), miss.word.size());
      __builtin_prefetch(&table[miss.key]);
    }
    for (Miss& miss : scratch_.misses) {
      const std::string_view word = miss.word;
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

  __attribute__((noinline)) void splice(int least_note) {
    const WordBatch& batch = scratch_.batch;
    const Buffer<int32_t>& hits = scratch_.probe.ids;
    const uint32_t* place = scratch_.probe.missed_places.data();
    size_t copied = 0;
    for (const Miss& miss : scratch_.misses) {
      append(hits, copied, *place);
      copied = *place++ + 1;
      const WordBatch::Answer answer =
          miss.asked == kNotAsked ? miss.answer : batch.words[miss.asked].answer;
      if (answer.note >= least_note) {
        if (answer.begin < answer.end) append(batch.ids, answer.begin, answer.end);
        continue;
      }
      encoder_.encode_here(miss.word);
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

  static constexpr uint32_t kNotAsked = UINT32_MAX;

  WordCache& cache_;
  Encoder& encoder_;
  ModelScratch& scratch_;
  Buffer<int32_t>& ids_;
};

}  // namespace tfpp
