// Encodes a list of words through the word cache, and asks the model only for those that are new.
#pragma once

#include "models/model.h"

namespace tfpp {

// It takes many words at a time, in three passes. The first copies the ids that the cache holds
// inline (probe.h). The second finds or encodes all the other words together, so that their loads
// from memory overlap. The third splices the two results.
//
// With a unigram model, rounding makes a word's ids depend on the text before it. So each cached
// word has a "stability": the higher it is, the more contexts its ids are right in. Other models
// leave it at 0. The `encoder` provides:
//
//   kWordsAtOnce
//   void encode_alone(batch)      encodes each word with no context, and sets its stability.
//   int min_stability(size)       the stability that is enough anywhere in the next `size` bytes.
//   void encode_in_context(word)  for a word that is less stable, or too long to cache. It leaves
//                                 its result in `scratch.pieces`.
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
      const int min_stability = encoder_.min_stability(list[count - 1].end - list[0].begin);
      scratch_.probe.run(cache_.table(), text, list, count, min_stability);
      if (scratch_.probe.missed_places.empty()) {
        append(scratch_.probe.ids, 0, scratch_.probe.ids.size());
        continue;
      }
      encode_misses(text, list);
      splice(min_stability);
    }
  }

 private:
  using Miss = ModelScratch::Miss;

  __attribute__((noinline)) void encode_misses(const char* text, const Word* list) {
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
      miss.batch_index = kNotInBatch;
      miss.encoding = {0, 0, -1};
      if (word.size() > WordCache::kMaxWordBytes) continue;
      const uint32_t begin = batch.ids.size();
      if (const WordCache::Slot* slot = cache_.find(miss.key, word, batch.ids)) {
        miss.encoding = {begin, static_cast<uint32_t>(batch.ids.size()), slot->stability()};
        continue;
      }
      // A rare word often comes again soon. What this table holds from earlier batches is harmless.
      uint16_t& batch_index = scratch_.recent_words[WordCache::hash_of(miss.key) >> 54];
      if (batch_index >= batch.words.size() || batch.words[batch_index].text != word) {
        batch_index = batch.words.size();
        batch.words.push({word, miss.key, {}});
      }
      miss.batch_index = batch_index;
    }
    if (batch.words.empty()) return;
    encoder_.encode_alone(batch);
    for (const auto& [word, key, encoding] : batch.words) {
      cache_.insert(key, word, batch.ids.data() + encoding.begin, encoding.end - encoding.begin,
                    encoding.stability);
    }
  }

  __attribute__((noinline)) void splice(int min_stability) {
    const WordBatch& batch = scratch_.batch;
    const Buffer<int32_t>& hits = scratch_.probe.ids;
    const uint32_t* place = scratch_.probe.missed_places.data();
    size_t copied = 0;
    for (const Miss& miss : scratch_.misses) {
      append(hits, copied, *place);
      copied = *place++ + 1;
      const WordBatch::Encoding encoding =
          miss.batch_index == kNotInBatch ? miss.encoding : batch.words[miss.batch_index].encoding;
      if (encoding.stability >= min_stability) {
        if (encoding.begin < encoding.end) append(batch.ids, encoding.begin, encoding.end);
        continue;
      }
      encoder_.encode_in_context(miss.word);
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

  static constexpr uint32_t kNotInBatch = UINT32_MAX;

  WordCache& cache_;
  Encoder& encoder_;
  ModelScratch& scratch_;
  Buffer<int32_t>& ids_;
};

}  // namespace tfpp
