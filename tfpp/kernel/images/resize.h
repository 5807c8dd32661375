// tf.image.resize by "bilinear" or "area" without antialiasing, from bytes to bytes.
//
// It rounds as TensorFlow does on x86, which is in float32 after each product and each sum. It is
// faster because it resizes each row once, and never stores a whole image of floats.
#pragma once

#include "images/image.h"

namespace tfpp::images {

// A pixel's three channels, and a fourth lane that is never used.
using Pixel = float __attribute__((vector_size(16)));

inline Pixel pixel_at(const float* row, int64_t x) {
  Pixel pixel;
  std::memcpy(&pixel, row + 3 * x, sizeof pixel);
  return pixel;
}

// Returns the place of the next pixel, which will overwrite the fourth lane.
inline float* append_pixel(float* place, Pixel pixel) {
  std::memcpy(place, &pixel, sizeof pixel);
  return place + 3;
}

// Converts a row, and repeats its last pixel to the end of `floats`.
inline void widen_row(const uint8_t* bytes, size_t size, std::vector<float>& floats) {
  std::copy_n(bytes, size, floats.data());
  for (size_t index = size; index < floats.size(); ++index) floats[index] = floats[index - 3];
}

// One axis of the work: its sizes, and the first new pixel that is kept.
struct Axis {
  float scale() const { return old_size / static_cast<float>(new_size); }

  int64_t old_size, new_size, start;
};

// The two old pixels around a new one, and how far it lies towards the second.
struct Neighbours {
  Neighbours(Axis axis, int64_t pixel) {
    const float place = (axis.start + pixel + 0.5f) * axis.scale() - 0.5f;
    low = std::clamp<int64_t>(std::floor(place), 0, axis.old_size - 1);
    high = std::clamp<int64_t>(std::ceil(place), 0, axis.old_size - 1);
    share = place - std::floor(place);
  }

  int32_t low, high;
  float share;
};

inline void resize_bilinear(Source from, Axis down, Axis across, Target to) {
  std::vector<Neighbours> columns;
  for (int64_t x = 0; x < to.width; ++x) columns.emplace_back(across, x);
  const int64_t size = 3 * to.width;
  std::vector<float> wide(3 * from.width + 1), resized(2 * (size + 1));
  // Neighbouring rows differ in parity, so each has a slot of its own.
  int64_t held[2] = {-1, -1};
  const auto resized_row = [&](int64_t y) {
    float* const row = &resized[y % 2 * (size + 1)];
    if (std::exchange(held[y % 2], y) == y) return row;
    widen_row(from.row(y), 3 * from.width, wide);
    float *const old = wide.data(), *next = row;
    for (const Neighbours column : columns) {
      const Pixel left = pixel_at(old, column.low), right = pixel_at(old, column.high);
      next = append_pixel(next, left + (right - left) * column.share);
    }
    return row;
  };
  for (int64_t y = 0; y < to.height; ++y) {
    const Neighbours around(down, y);
    const float *const top = resized_row(around.low), *const bottom = resized_row(around.high);
    uint8_t* const result = to.row(y);
    for (int64_t index = 0; index < size; ++index) {
      result[index] = to_byte(top[index] + (bottom[index] - top[index]) * around.share);
    }
  }
}

// The old pixels that a new one covers.
struct Cover {
  Cover(Axis axis, int64_t pixel)
      : scale(axis.scale()),
        start((axis.start + pixel) * scale),
        stop((axis.start + pixel + 1) * scale) {}

  int64_t first() const { return std::floor(start); }
  int64_t count() const { return static_cast<int64_t>(std::ceil(stop)) - first(); }
  float share_of(int64_t old) const {
    if (old < start) return old + 1 > stop ? scale : old + 1 - start;
    return old + 1 > stop ? stop - old : 1;
  }

  float scale, start, stop;
};

// `Count` is a std::integral_constant for the usual counts, so that the inner loop unrolls.
template <typename Count>
void sum_across(float* old, const std::vector<int32_t>& firsts, const float* shares, Count count,
                float* sums) {
  for (const int32_t first : firsts) {
    Pixel sum = pixel_at(old, first) * *shares++;
    for (int64_t tap = 1; tap < count; ++tap) sum += pixel_at(old, first + tap) * *shares++;
    sums = append_pixel(sums, sum);
  }
}

inline void resize_area(Source from, Axis down, Axis across, Target to) {
  const float mean = 1.0 / (down.scale() * across.scale());
  // Each new pixel gets the same number of shares. Those that it does not need are 0.
  int64_t taps = 2;
  for (int64_t x = 0; x < to.width; ++x) taps = std::max(taps, Cover(across, x).count());
  std::vector<int32_t> firsts(to.width);
  std::vector<float> shares(to.width * taps);
  for (int64_t x = 0; x < to.width; ++x) {
    const Cover cover(across, x);
    firsts[x] = std::min(cover.first(), from.width - 1);
    for (int64_t tap = 0; tap < cover.count(); ++tap) {
      shares[x * taps + tap] = cover.share_of(cover.first() + tap);
    }
  }

  const int64_t size = 3 * to.width;
  std::vector<float> wide(3 * (from.width + taps)), row(size + 1), totals(size);
  const auto sum_row = [&](int64_t y) {
    widen_row(from.row(y), 3 * from.width, wide);
    const auto sum = [&](auto count) {
      sum_across(wide.data(), firsts, shares.data(), count, row.data());
    };
    if (taps == 2) return sum(std::integral_constant<int, 2>());
    if (taps == 3) return sum(std::integral_constant<int, 3>());
    sum(taps);
  };
  float *const total = totals.data(), *const sums = row.data();
  int64_t held = -1;
  for (int64_t y = 0; y < to.height; ++y) {
    const Cover cover(down, y);
    for (int64_t old = cover.first(); old < cover.first() + cover.count(); ++old) {
      if (std::exchange(held, old) != old) sum_row(std::min(old, from.height - 1));
      const float share = cover.share_of(old);
      if (old == cover.first()) {
        for (int64_t index = 0; index < size; ++index) total[index] = sums[index] * share;
      } else {
        for (int64_t index = 0; index < size; ++index) total[index] += sums[index] * share;
      }
    }
    uint8_t* const result = to.row(y);
    for (int64_t index = 0; index < size; ++index) result[index] = to_byte(total[index] * mean);
  }
}

// Resizes an image to `size`, but computes only the central `crop` of the result.
class Resize {
 public:
  template <typename Attributes>
  explicit Resize(const Attributes& attributes) : by_area_(attributes.flag("by_area")) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto pixels = call.template input<uint8_t>(0);
    const Source image = view_image(pixels);
    const auto size = sized_input<int32_t>(call, 1, 2), crop = sized_input<int32_t>(call, 2, 2);
    // Beyond this a float32 cannot tell neighbouring pixels apart.
    constexpr int64_t kLongest = 1 << 23;
    require(size[0] > 0 && size[1] > 0 &&
                std::max<int64_t>({image.height, image.width, size[0], size[1]}) <= kLongest,
            "each side of an image must have from 1 to 8,388,608 pixels");
    require(0 < crop[0] && crop[0] <= size[0] && 0 < crop[1] && crop[1] <= size[1],
            "a crop must lie inside its image");
    const Target result = new_image(call, crop[0], crop[1]);
    const Axis down = {image.height, size[0], (size[0] - crop[0]) / 2};
    const Axis across = {image.width, size[1], (size[1] - crop[1]) / 2};
    run_vectorized([&] {
      by_area_ ? resize_area(image, down, across, result)
               : resize_bilinear(image, down, across, result);
    });
  }

 private:
  bool by_area_;
};

}  // namespace tfpp::images
