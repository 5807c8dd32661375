#include "base/ascii_map.h"

#include "base/vectors.h"

namespace tfpp {
namespace {

#if defined(__x86_64__)
TFPP_AVX2 void map_ascii_avx2(const uint8_t* map, std::string_view text, uint8_t* target) {
  __m256i rows[8];
  for (int row = 0; row < 8; ++row) {
    rows[row] =
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(map) + row));
  }
  for (size_t at = 0; at < text.size(); at += 32) {
    __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(text.data() + at));
    __m256i result = _mm256_setzero_si256();
    for (const __m256i& row : rows) {
      // The sum keeps its top bit clear only for the 16 bytes of this row; the others give 0.
      const __m256i indices = _mm256_adds_epu8(bytes, _mm256_set1_epi8(0x70));
      result = _mm256_or_si256(result, _mm256_shuffle_epi8(row, indices));
      bytes = _mm256_sub_epi8(bytes, _mm256_set1_epi8(16));
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target + at), result);
  }
}

TFPP_AVX512 void map_ascii_avx512(const uint8_t* map, std::string_view text, uint8_t* target) {
  const __m512i low = _mm512_loadu_si512(map), high = _mm512_loadu_si512(map + 64);
  for (size_t at = 0; at < text.size(); at += 64) {
    const __m512i bytes = _mm512_loadu_si512(text.data() + at);
    _mm512_storeu_si512(
        target + at, _mm512_maskz_permutex2var_epi8(~_mm512_movepi8_mask(bytes), low, bytes, high));
  }
}
#endif

}  // namespace

void AsciiMap::apply(std::string_view text, uint8_t* target) const {
#if defined(__x86_64__)
  if (vectors_in_use == Vectors::kAvx512) return map_ascii_avx512(bytes, text, target);
  if (vectors_in_use == Vectors::kAvx2) return map_ascii_avx2(bytes, text, target);
#endif
  for (const uint8_t byte : text) *target++ = bytes[byte];
}

}  // namespace tfpp
