#include "base/words.h"

namespace tfpp {
namespace {

// One word's end is the next one's beginning, and the two lie side by side in a list. So both
// functions write each marked position twice, from `target` on, and return how many there were.
// They write eight at a time, and more than are there, which is cheaper than a branch for each.

uint32_t write_positions_plain(uint64_t bits, uint32_t start, char* target) {
  const uint32_t count = count_bits(bits);
  for (uint32_t done = 0; done < count; done += 8) {
    for (int index = 0; index < 8; ++index, bits &= bits - 1, target += sizeof(Word)) {
      const uint64_t twice = (start + __builtin_ctzll(bits | uint64_t{1} << 63)) * 0x100000001u;
      std::memcpy(target, &twice, sizeof twice);
    }
  }
  return count;
}

#if defined(__x86_64__)
TFPP_AVX512 uint32_t write_positions_avx512(uint64_t bits, uint32_t start, char* target) {
  const uint32_t count = __builtin_popcountll(bits);
  const __m512i all_places = _mm512_add_epi8(
      _mm512_set1_epi64(0x0706050403020100),
      _mm512_mullo_epi64(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi8(8)));
  const __m512i places = _mm512_maskz_compress_epi8(bits, all_places);
  __m512i chosen = _mm512_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7);
  for (uint32_t done = 0; done < count; done += 32) {
    for (int index = 0; index < 4; ++index, target += 64) {
      const __m512i widened = _mm512_maskz_permutexvar_epi8(0x1111111111111111, chosen, places);
      _mm512_storeu_si512(target, _mm512_add_epi32(widened, _mm512_set1_epi32(start)));
      chosen = _mm512_add_epi32(chosen, _mm512_set1_epi32(8));
    }
  }
  return count;
}
#endif

template <auto write_positions>
__attribute__((always_inline)) inline void add_words(uint32_t start, const Marks& ends,
                                                     Buffer<Word>& list) {
  list.room(1)->begin = start;
  for (size_t index = 0; index < ends.blocks(); ++index, start += 64) {
    Word* const next = list.room(65);
    char* const first_end = reinterpret_cast<char*>(next) + offsetof(Word, end);
    list.set_end(next + write_positions(ends.block(index), start, first_end));
  }
}

#if defined(__x86_64__)
TFPP_AVX512 void add_words_avx512(uint32_t start, const Marks& ends, Buffer<Word>& list) {
  add_words<write_positions_avx512>(start, ends, list);
}
#endif

}  // namespace

void Words::add_up_to_marks(uint32_t start, const Marks& ends) {
#if defined(__x86_64__)
  if (vectors_in_use == Vectors::kAvx512) return add_words_avx512(start, ends, list);
#endif
  add_words<write_positions_plain>(start, ends, list);
}

}  // namespace tfpp
