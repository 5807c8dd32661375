#include "models/probe.h"

namespace tfpp {
namespace {

using Key = WordCache::Key;
using Slot = WordCache::Slot;

// Whether a word is there is too hard to predict, so neither version has a branch for it.
void probe_plain(WordCache::Table table, const char* text, const Word* words, size_t count,
                 int min_stability, Probe& result) {
  int32_t* const ids = result.ids.data();
  uint32_t* missed = result.missed_places.data();
  size_t place = 0;
  // Each word's cache line is requested this many words before it is needed.
  constexpr size_t kAhead = 32;
  Key keys[kAhead];
  const Slot* slots[kAhead];
  const auto request = [&](size_t index) {
    const Word word = words[index];
    const Key key = WordCache::short_key(text + word.begin, word.end - word.begin);
    __builtin_prefetch(slots[index % kAhead] = &table[keys[index % kAhead] = key]);
  };
  // Until the end, each miss keeps its index in the list's second half.
  const auto copy = [&](size_t index) {
    const Slot* slot = slots[index % kAhead];
    const size_t is_there = slot->key == keys[index % kAhead];
    const size_t is_usable = is_there & (slot->stability() >= min_stability);
    const size_t found = slot->inline_count() & -is_usable, is_miss = found == 0;
    WordCache::copy_inline(*slot, ids + place);
    missed[0] = place;
    missed[count] = index;
    missed += is_miss;
    place += found + is_miss;
  };
  size_t index = 0;
  for (; index < std::min(kAhead, count); ++index) request(index);
  for (; index < count; ++index) {
    copy(index - kAhead);
    request(index);
  }
  for (index -= std::min(kAhead, count); index < count; ++index) copy(index);
  result.ids.set_end(ids + place);
  result.missed_places.set_end(missed);
  for (const uint32_t& at : result.missed_places) ids[at] = ~(&at)[count];
}

#if defined(__x86_64__)
// In this version a vector holds four keys, or the values of four slots, one in each quarter.

TFPP_AVX512 inline __m512i in_quarters(int first, int second, int third, int fourth) {
  return _mm512_setr_epi32(first, first, first, first, second, second, second, second, third, third,
                           third, third, fourth, fourth, fourth, fourth);
}

// `spans` has eight bytes for each word: at 0 where it begins in `window`, and at 4 its size.
TFPP_AVX512 inline __m512i four_keys(const char* window, __m512i spans, int first_word) {
  constexpr int kEachByte = 0x01010101;
  const __m512i of_word =
      _mm512_add_epi8(in_quarters(0, 8 * kEachByte, 16 * kEachByte, 24 * kEachByte),
                      _mm512_set1_epi8(8 * first_word));
  const __m512i begins = _mm512_permutexvar_epi8(of_word, spans);
  const __m512i sizes =
      _mm512_permutexvar_epi8(_mm512_add_epi8(of_word, _mm512_set1_epi8(4)), spans);
  const __m512i places = _mm512_set4_epi32(0x0F0E0D0C, 0x0B0A0908, 0x07060504, 0x03020100);
  const __m512i bytes =
      _mm512_maskz_permutexvar_epi8(_mm512_cmplt_epu8_mask(places, sizes),
                                    _mm512_add_epi8(begins, places), _mm512_loadu_si512(window));
  return _mm512_mask_mov_epi8(bytes, 0x8000800080008000, sizes);
}

// Writes the keys and the slots of eight words, of which only the first `count` may exist.
TFPP_AVX512 inline void find_eight_slots(WordCache::Table table, const char* text,
                                         const Word* words, size_t count, Key* keys,
                                         const Slot** slots) {
  // Four words are cut out of the 64 bytes from the first of them on.
  const uint32_t starts[] = {words[0].begin, words[std::min<size_t>(4, count - 1)].begin};
  const __m512i bounds =
      _mm512_sub_epi32(_mm512_maskz_loadu_epi64(count < 8 ? (1 << count) - 1 : 0xFF, words),
                       _mm512_mask_set1_epi32(_mm512_set1_epi32(starts[0]), 0xFF00, starts[1]));
  // A word that is too long, or reaches past those bytes, gets a size that no inline ids have.
  const __m512i too_long = _mm512_set1_epi32(WordCache::kInlineBytes + 1);
  __m512i spans = _mm512_sub_epi32(bounds, _mm512_slli_epi64(bounds, 32));
  spans = _mm512_mask_min_epu32(spans, 0xAAAA, spans, too_long);
  spans = _mm512_mask_mov_epi32(spans, _mm512_cmpgt_epu32_mask(bounds, _mm512_set1_epi32(64)),
                                too_long);
  const __m512i first = four_keys(text + starts[0], spans, 0);
  const __m512i second = four_keys(text + starts[1], spans, 4);
  _mm512_store_si512(keys, first);
  _mm512_store_si512(keys + 4, second);

  // The same as WordCache::hash_of and Table.
  const __m512i lows =
      _mm512_permutex2var_epi64(first, _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14), second);
  const __m512i highs =
      _mm512_permutex2var_epi64(first, _mm512_setr_epi64(1, 3, 5, 7, 9, 11, 13, 15), second);
  const __m512i hashes =
      _mm512_mullo_epi64(_mm512_xor_si512(lows, _mm512_rol_epi64(highs, WordCache::kRotation)),
                         _mm512_set1_epi64(WordCache::kOdd));
  static_assert(sizeof(Slot) == 1 << 5);
  const __m512i offsets =
      _mm512_slli_epi64(_mm512_srlv_epi64(hashes, _mm512_set1_epi64(table.shift)), 5);
  _mm512_store_si512(
      slots, _mm512_add_epi64(offsets, _mm512_set1_epi64(reinterpret_cast<intptr_t>(table.slots))));
}

// Writes 16 values, and returns the end of those that count.
TFPP_AVX512 inline int32_t* copy_four(const Key* keys, const Slot* const* slots,
                                      __m512i min_stability, __m512i marks_of_misses,
                                      int32_t* target) {
  const __m512i first = _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_load_epi64(slots[0])),
                                           _mm256_load_epi64(slots[1]), 1);
  const __m512i second = _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_load_epi64(slots[2])),
                                            _mm256_load_epi64(slots[3]), 1);
  const __m512i values = _mm512_shuffle_i64x2(first, second, 0xDD);
  __m512i changes =
      _mm512_xor_si512(_mm512_shuffle_i64x2(first, second, 0x88), _mm512_load_si512(keys));
  changes = _mm512_or_si512(changes, _mm512_shuffle_epi32(changes, _MM_PERM_BADC));
  const __m512i tops = _mm512_srli_epi32(values, 24);
  const __m512i stabilities = _mm512_shuffle_epi32(tops, _MM_PERM_BBBB);
  const __m512i counts = _mm512_maskz_mov_epi64(_mm512_testn_epi64_mask(changes, changes),
                                                _mm512_shuffle_epi32(tops, _MM_PERM_AAAA));
  const __mmask16 are_ids = _mm512_mask_cmpgt_epi32_mask(
      _mm512_cmpge_epi32_mask(stabilities, min_stability), counts, _mm512_set4_epi32(3, 2, 1, 0));
  const __m512i ids = _mm512_mask_and_epi32(marks_of_misses, are_ids, values,
                                            _mm512_set1_epi32(WordCache::kIdMask));
  const __mmask16 kept = are_ids | 0x1111;
  _mm512_storeu_si512(target, _mm512_mask_compress_epi32(ids, kept, ids));
  return target + __builtin_popcount(kept);
}

TFPP_AVX512 void find_misses(Probe& result) {
  uint32_t* missed = result.missed_places.data();
  const int32_t* const ids = result.ids.data();
  const size_t size = result.ids.size();
  _mm512_storeu_si512(result.ids.end(), _mm512_setzero_si512());
  __m512i places = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  for (size_t at = 0; at < size; at += 16) {
    const __mmask16 are_misses = _mm512_movepi32_mask(_mm512_loadu_si512(ids + at));
    _mm512_storeu_si512(missed, _mm512_mask_compress_epi32(places, are_misses, places));
    missed += __builtin_popcount(are_misses);
    places = _mm512_add_epi32(places, _mm512_set1_epi32(16));
  }
  result.missed_places.set_end(missed);
}

TFPP_AVX512 void probe_avx512(WordCache::Table table, const char* text, const Word* words,
                              size_t count, int min_stability, Probe& result) {
  // A word's slot is found, requested some words later, and read later still.
  constexpr size_t kRequestLag = 16, kCopyLag = 96, kRing = 256;
  alignas(64) Key keys[kRing];
  alignas(64) const Slot* slots[kRing];
  const size_t rounded = (count + 7) & ~size_t{7};
  int32_t* next = result.ids.data();
  __m512i marks_of_misses = in_quarters(~0, ~1, ~2, ~3);
  // An index that lags behind 0 wraps around, and so is past the end.
  for (size_t index = 0; index < rounded + kCopyLag; index += 8) {
    if (index < rounded) {
      find_eight_slots(table, text, words + index, count - index, keys + index % kRing,
                       slots + index % kRing);
    }
    if (const size_t first = index - kRequestLag; first < rounded) {
      for (size_t word = 0; word < 8; ++word) __builtin_prefetch(slots[first % kRing + word]);
    }
    if (const size_t first = index - kCopyLag; first < rounded) {
      for (size_t half = 0; half < 8; half += 4) {
        next = copy_four(keys + first % kRing + half, slots + first % kRing + half,
                         _mm512_set1_epi32(min_stability), marks_of_misses, next);
        marks_of_misses = _mm512_sub_epi32(marks_of_misses, _mm512_set1_epi32(4));
      }
    }
  }
  // Each word that does not exist came out as a miss.
  result.ids.set_end(next - (rounded - count));
  find_misses(result);
}
#endif

}  // namespace

void Probe::run(WordCache::Table table, const char* text, const Word* words, size_t count,
                int min_stability) {
  ids.resize((count + 8) * WordCache::kInlineIds);
  missed_places.resize(2 * count);
#if defined(__x86_64__)
  // The vectors take longer to start than a few words take without them.
  constexpr size_t kMinWords = 32;
  if (vectors_in_use == Vectors::kAvx512 && count >= kMinWords) {
    return probe_avx512(table, text, words, count, min_stability, *this);
  }
#endif
  probe_plain(table, text, words, count, min_stability, *this);
}

}  // namespace tfpp
