// Pillow's Image.resize, bit for bit: one pass along each axis, with bytes between the two.
//
// Blending rows suits vector code, and blending the pixels within a row does not. So the horizontal
// pass transposes 16 rows at a time, and then blends just as the vertical pass does.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "images/filters.h"

namespace tfpp::images {

constexpr int64_t kLongestSide = 1 << 20;
constexpr int kStripRows = 16;
// The bytes that are blended at once: one column of a strip.
constexpr int kBlock = 3 * kStripRows;

// Writes the weighted sum of `count` runs of `size` bytes, which lie `stride` apart.
inline void blend_plain(const uint8_t* runs, int64_t stride, const int32_t* weights, int64_t count,
                        uint8_t* result, int size) {
  uint32_t sums[kBlock];
  std::fill_n(sums, kBlock, 1 << (kWeightBits - 1));
  for (int64_t tap = 0; tap < count; ++tap) {
    const uint32_t weight = weights[tap];
    for (int index = 0; index < size; ++index) sums[index] += runs[tap * stride + index] * weight;
  }
  for (int index = 0; index < size; ++index) {
    result[index] = std::clamp(static_cast<int32_t>(sums[index]) >> kWeightBits, 0, 255);
  }
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) inline void blend_avx2(const uint8_t* runs, int64_t stride,
                                                       const int32_t* weights, int64_t count,
                                                       uint8_t* result) {
  __m256i sums[kBlock / 8];
  for (__m256i& sum : sums) sum = _mm256_set1_epi32(1 << (kWeightBits - 1));
  for (int64_t tap = 0; tap < count; ++tap) {
    const __m256i weight = _mm256_set1_epi32(weights[tap]);
    for (int part = 0; part < kBlock / 8; ++part) {
      const auto* bytes = reinterpret_cast<const __m128i*>(runs + tap * stride + 8 * part);
      const __m256i values = _mm256_cvtepu8_epi32(_mm_loadl_epi64(bytes));
      sums[part] = _mm256_add_epi32(sums[part], _mm256_mullo_epi32(values, weight));
    }
  }
  for (int part = 0; part < kBlock / 8; part += 2) {
    const __m256i words = _mm256_packs_epi32(_mm256_srai_epi32(sums[part], kWeightBits),
                                             _mm256_srai_epi32(sums[part + 1], kWeightBits));
    // Packing works within each half of a vector, which leaves the quarters out of order.
    const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(words, words),
                                                      _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(result + 8 * part), _mm256_castsi256_si128(bytes));
  }
}

// Transposes 16 by 16 bytes. Four rounds of interleaving the two halves do that.
inline void transpose_square(const uint8_t* from, int64_t from_stride, uint8_t* to,
                             int64_t to_stride) {
  __m128i lines[16], mixed[16];
  for (int line = 0; line < 16; ++line) {
    lines[line] = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + line * from_stride));
  }
  for (int round = 0; round < 4; ++round) {
    for (int line = 0; line < 8; ++line) {
      mixed[2 * line] = _mm_unpacklo_epi8(lines[line], lines[line + 8]);
      mixed[2 * line + 1] = _mm_unpackhi_epi8(lines[line], lines[line + 8]);
    }
    for (int line = 0; line < 16; ++line) lines[line] = mixed[line];
  }
  for (int line = 0; line < 16; ++line) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + line * to_stride), lines[line]);
  }
}
#endif

inline void blend_block(const uint8_t* runs, int64_t stride, const int32_t* weights, int64_t count,
                        uint8_t* result) {
#if defined(__x86_64__)
  if (has_avx2) return blend_avx2(runs, stride, weights, count, result);
#endif
  blend_plain(runs, stride, weights, count, result, kBlock);
}

inline void transpose_bytes(const uint8_t* from, int64_t from_stride, int64_t height, int64_t width,
                            uint8_t* to, int64_t to_stride) {
#if defined(__x86_64__)
  if (has_avx2 && height >= 16 && width >= 16) {
    // The last square along each axis overlaps the one before it.
    for (int64_t down = 0; down < height; down += 16) {
      for (int64_t across = 0; across < width; across += 16) {
        const int64_t y = std::min(down, height - 16), x = std::min(across, width - 16);
        transpose_square(from + y * from_stride + x, from_stride, to + x * to_stride + y,
                         to_stride);
      }
    }
    return;
  }
#endif
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) to[x * to_stride + y] = from[y * from_stride + x];
  }
}

inline void resample_down(Source from, const Taps& taps, Target to) {
  const int64_t size = 3 * to.width;
  for (int64_t y = 0; y < to.height; ++y) {
    const uint8_t* const rows = from.bytes + taps.first(y) * from.stride;
    if (size < kBlock) {
      blend_plain(rows, from.stride, taps.weights(y), taps.count(y), to.row(y), size);
      continue;
    }
    for (int64_t next = 0; next < size; next += kBlock) {
      const int64_t x = std::min(next, size - kBlock);
      blend_block(rows + x, from.stride, taps.weights(y), taps.count(y), to.row(y) + x);
    }
  }
}

inline void resample_across(Source from, const Taps& taps, Target to) {
  std::vector<uint8_t> old_columns(from.width * kBlock), new_columns(to.width * kBlock);
  const int64_t rows = std::min<int64_t>(to.height, kStripRows);
  for (int64_t next = 0; next < to.height; next += kStripRows) {
    const int64_t y = std::min(next, to.height - rows);
    transpose_bytes(from.row(y), from.stride, rows, 3 * from.width, old_columns.data(), kStripRows);
    for (int64_t x = 0; x < to.width; ++x) {
      blend_block(old_columns.data() + taps.first(x) * kBlock, kBlock, taps.weights(x),
                  taps.count(x), new_columns.data() + x * kBlock);
    }
    transpose_bytes(new_columns.data(), kStripRows, 3 * to.width, rows, to.row(y), to.stride);
  }
}

// Resizes an image to `size`, but computes only the central `crop` of the result.
class Resample {
 public:
  template <typename Attributes>
  explicit Resample(const Attributes& attributes) : pillow_(integer(attributes, "pillow")) {
    const int filter = integer(attributes, "filter", 0);
    require(filter < kFilters, "there is no such filter");
    filter_ = static_cast<Filter>(filter);
  }

  template <typename Call>
  void compute(const Call& call) const {
    const auto pixels = call.template input<uint8_t>(0);
    const Source image = view_image(pixels);
    const auto size = sized_input<int32_t>(call, 1, 2), crop = sized_input<int32_t>(call, 2, 2);
    const int64_t height = size[0], width = size[1];
    require(std::max({image.height, image.width, height, width}) <= kLongestSide,
            "a side of an image is longer than 1,048,576 pixels, before or after resizing");
    require(0 < crop[0] && crop[0] <= height && 0 < crop[1] && crop[1] <= width,
            "a crop must lie inside its image");

    const Target result = new_image(call, crop[0], crop[1]);
    const Taps down(filter_, image.height, height, (height - crop[0]) / 2, crop[0]);
    const Taps across(filter_, image.width, width, (width - crop[1]) / 2, crop[1]);
    const Source needed = image.part(down.begin(), across.begin(), down.end() - down.begin(),
                                     across.end() - across.begin());
    Buffer<uint8_t> memory;
    run_vectorized([&] {
      if (height == image.height && width == image.width) {
        copy_pixels(needed, result);
      } else if (is_vertical_first(image, height, width)) {
        const Target between = scratch_image(memory, result.height, needed.width);
        resample_down(needed, down, between);
        resample_across(between, across, result);
      } else {
        const Target between = scratch_image(memory, needed.height, result.width);
        resample_across(needed, across, between);
        resample_down(between, down, result);
      }
    });
  }

 private:
  // The order of the passes changes the rounding, and Pillow 13 changed the order.
  bool is_vertical_first(Source image, int64_t height, int64_t width) const {
    if (height >= image.height) return false;
    if (pillow_ < 13) return image.height > 100 * image.width;
    return image.height - height > 2 * (image.width - width);
  }

  int pillow_;
  Filter filter_;
};

}  // namespace tfpp::images
