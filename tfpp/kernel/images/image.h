// A view of an image's pixels, and helpers that all the ops on images use.
//
// Like the ops on rows, these take their attributes and tensors through templates, so that tests
// can run them without TensorFlow. They check every argument, since a stored graph may pass
// anything.
#pragma once

#include <cmath>
#include <cstring>

#include "rows/arguments.h"

namespace tfpp::images {

using rows::integer;
using rows::output;
using rows::require;

// A rectangle of RGB pixels, which may lie inside a wider image.
template <typename Byte>
struct View {
  Byte* row(int64_t y) const { return bytes + y * stride; }
  View part(int64_t top, int64_t left, int64_t rows, int64_t columns) const {
    return {row(top) + 3 * left, rows, columns, stride};
  }
  operator View<const uint8_t>() const { return {bytes, height, width, stride}; }

  Byte* bytes;
  int64_t height, width, stride;
};
using Source = View<const uint8_t>;
using Target = View<uint8_t>;

template <typename Tensor>
Source view_image(const Tensor& image) {
  require(image.rank() == 3 && image.dimension(2) == 3 && image.size() > 0,
          "an image must have at least one pixel, and three channels");
  return {image.data(), image.dimension(0), image.dimension(1), 3 * image.dimension(1)};
}

template <typename Call>
Target new_image(const Call& call, int64_t height, int64_t width) {
  return {output<uint8_t>(call, 0, {height, width, 3}), height, width, 3 * width};
}

inline Target scratch_image(Buffer<uint8_t>& memory, int64_t height, int64_t width) {
  return {memory.room(3 * height * width), height, width, 3 * width};
}

inline void copy_pixels(Source from, Target to) {
  for (int64_t y = 0; y < to.height; ++y) std::memcpy(to.row(y), from.row(y), 3 * to.width);
}

// Returns an input that must hold exactly `count` values.
template <typename T, typename Call>
auto sized_input(const Call& call, int index, size_t count) {
  auto tensor = call.template input<T>(index);
  require(tensor.size() == count, "an op on images was given the wrong number of settings");
  return tensor;
}

// As TensorFlow clips and casts. The value must fit into an int32.
inline uint8_t to_byte(float value) { return std::clamp(static_cast<int32_t>(value), 0, 255); }

// Tests switch `has_avx2` off, to compare the two versions of each loop.
#if defined(__x86_64__)
inline bool has_avx2 =
    (__builtin_cpu_init(), __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));

template <typename Loop>
__attribute__((target("avx2,fma"), flatten)) void compiled_for_avx2(Loop loop) {
  loop();
}

// Runs a plain loop, which the compiler vectorizes once for AVX2 and once for any processor.
template <typename Loop>
void run_vectorized(Loop loop) {
  has_avx2 ? compiled_for_avx2(loop) : loop();
}
#else
inline bool has_avx2 = false;

template <typename Loop>
void run_vectorized(Loop loop) {
  loop();
}
#endif

}  // namespace tfpp::images
