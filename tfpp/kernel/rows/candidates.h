// Finds the tokens or whole words of a row that `mask_tokens` may mask.
// tfpp/ops/objectives/words.py explains the rules, and builds the table that this reads.
#pragma once

#include "base/vectors.h"
#include "rows/sampling.h"

namespace tfpp::rows {

class Candidates {
 public:
  // An entry of `table` has the first two bytes of a token's text, the strength of a boundary on
  // its left and on its right in two bits each, and whether it is eligible. The last entry stands
  // for all other ids. `unspaced` tells by two bytes whether a script has no spaces.
  Candidates(const int32_t* table, size_t table_size, const uint8_t* unspaced)
      : table_(table), last_(table_size - 1), unspaced_(unspaced) {}

  struct Found {
    size_t count = 0;
    int64_t eligible_tokens = 0, shortest = kMaxItems;
  };

  Found tokens(const int32_t* ids, int32_t length, Sampler& sampler) const {
    int32_t* const starts = sampler.starts();
    size_t count = 0;
    length = without_padding(ids, length);
    for (int32_t place = 0; place < length; ++place) {
      starts[count] = place;
      count += is_eligible(entry(ids[place]));
    }
    return {count, int64_t(count), 1};
  }

  Found words(const int32_t* ids, int32_t length, bool by_characters, Sampler& sampler) const {
    length = without_padding(ids, length);
    Scan scan = {ids, length, by_characters, sampler.starts(), sampler.sizes()};
#if defined(__x86_64__)
    if (vectors_in_use == Vectors::kAvx512 && !by_characters) return words_avx512(scan);
#endif
    find_starts(scan, 0, length);
    scan.starts[scan.count] = length;
    return keep_eligible(scan);
  }

 private:
  static constexpr uint32_t kUsual = 1, kAlways = 2;

  // The search for words in one row. It first lists where each starts, with whether it is eligible
  // in place of its size.
  struct Scan {
    const int32_t* ids;
    int32_t length;
    bool by_characters;
    int32_t *starts, *sizes;
    size_t count = 0;
    int64_t eligible_tokens = 0;
    uint32_t before = kAlways;  // the strength on the last token's right
    bool after_unspaced = false;
  };

  // Padding is no candidate, and only its first token can end a word.
  int32_t without_padding(const int32_t* ids, int32_t length) const {
    if (length == 0) return 0;
    const int32_t pad = ids[length - 1];
    if (is_eligible(entry(pad)) || left(entry(pad)) < kAlways) return length;
    constexpr int32_t kBlock = 16;
    int32_t first = length;
    for (; first >= kBlock; first -= kBlock) {
      int32_t changes = 0;
      for (int32_t back = 1; back <= kBlock; ++back) changes |= ids[first - back] ^ pad;
      if (changes) break;
    }
    return std::min<int64_t>(length, int64_t{first} + 2);
  }

  void find_starts(Scan& result, int32_t begin, int32_t end) const {
    Scan scan = result;  // A copy stays in registers.
    for (int32_t place = begin; place < end; ++place) {
      const uint32_t token = entry(scan.ids[place]);
      uint32_t strength = left(token);
      if (__builtin_expect((token & 0x8000) | scan.after_unspaced | scan.by_characters, false) &&
          (token & 0xC000) != 0x8000) {
        uint32_t head = token & 0xFFFF;
        if ((head & 0xFF) == 0 && place + 1 < scan.length) {
          head += entry(scan.ids[place + 1]) >> 8 & 0xFF;
        }
        const bool is_unspaced = unspaced_[head];
        if (is_unspaced || scan.after_unspaced) strength = std::max(strength, kUsual);
        if (scan.by_characters) strength = kAlways;
        scan.after_unspaced = is_unspaced;
      }
      scan.starts[scan.count] = place;
      scan.sizes[scan.count] = is_eligible(token);
      scan.count += strength + scan.before >= kAlways;
      scan.eligible_tokens += is_eligible(token);
      scan.before = right(token);
    }
    result = scan;
  }

  static Found keep_eligible(const Scan& scan) {
    int32_t *const starts = scan.starts, *const sizes = scan.sizes;
    size_t kept = 0;
    int32_t shortest = kMaxItems;
    for (size_t word = 0, count = scan.count; word < count; ++word) {
      const int32_t start = starts[word], size = starts[word + 1] - start, counts = sizes[word];
      starts[kept] = start;
      sizes[kept] = size;
      kept += counts;
      shortest = std::min<int32_t>(shortest, counts ? size : kMaxItems);
    }
    return {kept, scan.eligible_tokens, shortest};
  }

#if defined(__x86_64__)
  // Takes 16 tokens at a time, and leaves those beyond ASCII to `find_starts`.
  TFPP_AVX512 Found words_avx512(Scan scan) const {
    const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i one = _mm512_set1_epi32(1), two_bits = _mm512_set1_epi32(3);
    for (int32_t place = 0, size; place < scan.length; place += size) {
      size = std::min(16, scan.length - place);
      const __mmask16 inside = (1 << size) - 1;
      const __m512i indices = _mm512_min_epu32(_mm512_maskz_loadu_epi32(inside, scan.ids + place),
                                               _mm512_set1_epi32(last_));
      const __m512i entries =
          _mm512_mask_i32gather_epi32(_mm512_setzero_si512(), inside, indices, table_, 4);
      if (scan.after_unspaced || _mm512_test_epi32_mask(entries, _mm512_set1_epi32(0x8000))) {
        find_starts(scan, place, place + size);
        continue;
      }
      const __m512i lefts = _mm512_and_si512(_mm512_srli_epi32(entries, 16), two_bits);
      const __m512i rights = _mm512_and_si512(_mm512_srli_epi32(entries, 18), two_bits);
      const __m512i eligible = _mm512_and_si512(_mm512_srli_epi32(entries, 20), one);
      const __m512i befores = _mm512_alignr_epi32(rights, _mm512_set1_epi32(scan.before), 15);
      const __mmask16 starts =
          _mm512_mask_cmpgt_epi32_mask(inside, _mm512_add_epi32(lefts, befores), one);
      store_chosen(scan.starts + scan.count, starts,
                   _mm512_add_epi32(lanes, _mm512_set1_epi32(place)));
      store_chosen(scan.sizes + scan.count, starts, eligible);
      scan.count += __builtin_popcount(starts);
      scan.eligible_tokens += __builtin_popcount(_mm512_test_epi32_mask(eligible, eligible));
      scan.before = right(entry(scan.ids[place + size - 1]));
    }
    scan.starts[scan.count] = scan.length;

    size_t kept = 0;
    __m512i shortest = _mm512_set1_epi32(kMaxItems);
    for (size_t word = 0; word < scan.count; word += 16) {
      const __mmask16 inside = (1 << std::min<size_t>(16, scan.count - word)) - 1;
      const __mmask16 eligible =
          _mm512_mask_test_epi32_mask(inside, _mm512_loadu_si512(scan.sizes + word), one);
      const __m512i starts = _mm512_loadu_si512(scan.starts + word);
      const __m512i sizes = _mm512_sub_epi32(_mm512_loadu_si512(scan.starts + word + 1), starts);
      store_chosen(scan.starts + kept, eligible, starts);
      store_chosen(scan.sizes + kept, eligible, sizes);
      kept += __builtin_popcount(eligible);
      shortest = _mm512_mask_min_epi32(shortest, eligible, shortest, sizes);
    }
    return {kept, scan.eligible_tokens, _mm512_reduce_min_epi32(shortest)};
  }

  // Writes 16 values, of which the chosen come first. The Sampler's Buffers have room for that.
  TFPP_AVX512 static void store_chosen(int32_t* target, __mmask16 chosen, __m512i values) {
    _mm512_storeu_si512(target, _mm512_mask_compress_epi32(values, chosen, values));
  }
#endif

  uint32_t entry(int32_t id) const { return table_[std::min<size_t>(uint32_t(id), last_)]; }
  static uint32_t left(uint32_t token) { return token >> 16 & 3; }
  static uint32_t right(uint32_t token) { return token >> 18 & 3; }
  static bool is_eligible(uint32_t token) { return token >> 20 & 1; }

  const int32_t* table_;
  size_t last_;
  const uint8_t* unspaced_;
};

}  // namespace tfpp::rows
