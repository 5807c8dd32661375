#include "base/byte_marks.h"

namespace tfpp {
namespace {

// Sets bit i of masks[b] if byte 64 * b + i is in the set, for `blocks` whole blocks.
void mark_blocks_plain(const char* text, size_t blocks, const ByteSet& set, uint64_t* masks) {
  for (size_t block = 0; block < blocks; ++block, text += 64) {
    uint64_t mask = 0;
    for (int index = 0; index < 64; ++index) mask |= uint64_t{set.has(text[index])} << index;
    masks[block] = mask;
  }
}

#if defined(__x86_64__)
TFPP_AVX2 void mark_blocks_avx2(const char* text, size_t blocks, const ByteSet& set,
                                uint64_t* masks) {
  const auto* tables = reinterpret_cast<const __m128i*>(set.by_nibble);
  const __m256i low_half = _mm256_broadcastsi128_si256(_mm_loadu_si128(tables));
  const __m256i high_half = _mm256_broadcastsi128_si256(_mm_loadu_si128(tables + 1));
  const __m256i bit_of_nibble = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
  for (size_t block = 0; block < blocks; ++block) {
    uint64_t mask = 0;
    for (int shift = 0; shift < 64; shift += 32, text += 32) {
      const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(text));
      // A shuffle gives 0 for an index with its top bit set, so each half answers for itself.
      const __m256i rows = _mm256_or_si256(
          _mm256_shuffle_epi8(low_half, bytes),
          _mm256_shuffle_epi8(high_half, _mm256_xor_si256(bytes, _mm256_set1_epi8(-128))));
      const __m256i bits = _mm256_shuffle_epi8(
          bit_of_nibble, _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(15)));
      const __m256i members = _mm256_cmpeq_epi8(_mm256_and_si256(rows, bits), bits);
      mask |= uint64_t{static_cast<uint32_t>(_mm256_movemask_epi8(members))} << shift;
    }
    masks[block] = mask;
  }
}

TFPP_AVX512 void mark_blocks_avx512(const char* text, size_t blocks, const ByteSet& set,
                                    uint64_t* masks) {
  // The table has 32 entries, chosen by a byte's top bit and its low nibble.
  const __m512i table = _mm512_zextsi256_si512(_mm256_loadu_epi8(set.by_nibble));
  const __m512i bit_of_nibble = _mm512_set1_epi64(static_cast<int64_t>(0x8040201008040201));
  for (size_t block = 0; block < blocks; ++block, text += 64) {
    const __m512i bytes = _mm512_loadu_si512(text);
    const __m512i low = _mm512_and_si512(bytes, _mm512_set1_epi8(15));
    const __m512i rows = _mm512_permutexvar_epi8(
        _mm512_mask_add_epi8(low, _mm512_movepi8_mask(bytes), low, _mm512_set1_epi8(16)), table);
    const __m512i bits = _mm512_permutexvar_epi8(_mm512_srli_epi16(bytes, 4), bit_of_nibble);
    masks[block] = _mm512_test_epi8_mask(rows, bits);
  }
}
#endif

void mark_blocks(const char* text, size_t blocks, const ByteSet& set, uint64_t* masks) {
#if defined(__x86_64__)
  if (vectors_in_use == Vectors::kAvx512) return mark_blocks_avx512(text, blocks, set, masks);
  if (vectors_in_use == Vectors::kAvx2) return mark_blocks_avx2(text, blocks, set, masks);
#endif
  mark_blocks_plain(text, blocks, set, masks);
}

}  // namespace

void Marks::mark(std::string_view text, const ByteSet& set) {
  const size_t whole = text.size() / 64;
  masks_.resize(whole + 1);
  mark_blocks(text.data(), whole, set, masks_.data());
  char tail[64] = {};
  text.copy(tail, 64, whole * 64);
  mark_blocks(tail, 1, set, &masks_[whole]);
  masks_[whole] &= bits_within(text.size(), whole);
}

void Marks::mark_padded(std::string_view text, const ByteSet& set) {
  const size_t whole = text.size() / 64;
  masks_.resize(whole + 1);
  mark_blocks(text.data(), whole + 1, set, masks_.data());
  masks_[whole] &= bits_within(text.size(), whole);
}

}  // namespace tfpp
