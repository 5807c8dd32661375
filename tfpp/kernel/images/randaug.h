// RandAugment. It gives the same bytes as tfpp/ops/images/distortions.py, which explains the rules.
#pragma once

#include <array>

#include "images/image.h"

namespace tfpp::images {

// Applies one distortion for each row of `picks`: its number, 0 or 1 for its sign, and a point.
class RandAugment {
 public:
  // Stored graphs hold these numbers.
  enum Distortion {
    kAutocontrast,
    kEqualize,
    kInvert,
    kRotate,
    kPosterize,
    kSolarize,
    kColor,
    kContrast,
    kBrightness,
    kSharpness,
    kShearX,
    kShearY,
    kTranslateX,
    kTranslateY,
    kCutout,
    kSolarizeAdd,
    kDistortions
  };

  template <typename Attributes>
  explicit RandAugment(const Attributes& attributes)
      : factor_(real(attributes, "factor")),
        shear_(real(attributes, "shear")),
        shift_(real(attributes, "shift")),
        cos_(real(attributes, "cos")),
        sin_(real(attributes, "sin")),
        threshold_(integer(attributes, "threshold")),
        kept_bits_(integer(attributes, "kept_bits")),
        reach_(integer(attributes, "reach", 0)),
        addend_(integer(attributes, "addend", 0)) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto pixels = call.template input<uint8_t>(0);
    const auto picks = call.template input<int32_t>(1);
    Source image = view_image(pixels);
    require(pixels.size() <= rows::kMaxItems && picks.size() % 4 == 0,
            "randaug needs an image of under 2 GiB, and four picks for each layer");
    const int64_t layers = picks.size() / 4;
    Buffer<uint8_t> memory;
    const Target targets[2] = {new_image(call, image.height, image.width),
                               scratch_image(memory, image.height, image.width)};
    if (layers == 0) copy_pixels(image, targets[0]);
    for (int64_t layer = 0; layer < layers; ++layer) {
      const Target result = targets[(layers - 1 - layer) % 2];
      run_vectorized([&] { distort(image, picks.data() + 4 * layer, result); });
      image = result;
    }
  }

 private:
  using Counts = std::array<std::array<int64_t, 256>, 3>;
  using Weights = std::array<float, 3>;
  static constexpr uint8_t kGrey = 128;

  template <typename Attributes>
  static float real(const Attributes& attributes, const char* name) {
    const float value = attributes.real(name);
    require(std::abs(value) <= 1e4, "an attribute of an op is out of range");
    return value;
  }

  void distort(Source from, const int32_t* pick, Target to) const {
    const float sign = pick[1] ? 1 : -1;
    // Copies, since a store of a byte might change a member, which would prevent vector code.
    const float factor = factor_;
    const int threshold = threshold_, kept_bits = kept_bits_;
    const int addend = std::min<int64_t>(addend_, 255);
    const auto each_value = [&](auto change) {
      std::transform(from.bytes, from.bytes + from.height * from.stride, to.bytes, change);
    };
    switch (pick[0]) {
      case kAutocontrast:
        return stretch(from, to);
      case kEqualize:
        return equalize(from, to);
      case kInvert:
        return each_value([](int value) { return 255 - value; });
      case kRotate:
        return rotate(from, sign * sin_, to);
      case kPosterize:
        return each_value([=](int value) { return value & kept_bits; });
      case kSolarize:
        return each_value([=](int value) { return value < threshold ? value : 255 - value; });
      case kColor:
        return saturate(from, to);
      case kContrast: {
        const float pivot = std::min<int64_t>(from.height * from.width / 256, 255);
        return each_value([=](int value) { return blend(pivot, value, factor); });
      }
      case kBrightness:
        return each_value([=](int value) { return blend(0, value, factor); });
      case kSharpness:
        return sharpen(from, to);
      case kShearX:
        return warp(from, {1, sign * shear_, 0}, {0, 1, 0}, to);
      case kShearY:
        return warp(from, {1, 0, 0}, {sign * shear_, 1, 0}, to);
      case kTranslateX:
        return warp(from, {1, 0, sign * shift_}, {0, 1, 0}, to);
      case kTranslateY:
        return warp(from, {1, 0, 0}, {0, 1, sign * shift_}, to);
      case kCutout:
        return cut_out(from, pick[2], pick[3], to);
      case kSolarizeAdd:
        return each_value(
            [=](int value) { return value < kGrey ? std::min(value + addend, 255) : value; });
      default:
        require(false, "there is no such distortion");
    }
  }

  static uint8_t blend(float start, float value, float factor) {
    return to_byte(start + factor * (value - start));
  }

  // Replaces each value by `change(channel, value)`, through a table.
  template <typename Change>
  static void recolor(Source from, Change change, Target to) {
    uint8_t table[3][256];
    for (int channel = 0; channel < 3; ++channel) {
      for (int value = 0; value < 256; ++value) table[channel][value] = change(channel, value);
    }
    for (int64_t index = 0; index < from.height * from.stride; index += 3) {
      for (int channel = 0; channel < 3; ++channel) {
        to.bytes[index + channel] = table[channel][from.bytes[index + channel]];
      }
    }
  }

  static Counts histogram(Source from) {
    Counts counts = {};
    for (int64_t index = 0; index < from.height * from.stride; index += 3) {
      for (int channel = 0; channel < 3; ++channel) ++counts[channel][from.bytes[index + channel]];
    }
    return counts;
  }

  static void stretch(Source from, Target to) {
    const Counts counts = histogram(from);
    int low[3] = {0, 0, 0}, high[3] = {255, 255, 255};
    for (int channel = 0; channel < 3; ++channel) {
      while (counts[channel][low[channel]] == 0) ++low[channel];
      while (counts[channel][high[channel]] == 0) --high[channel];
    }
    const auto stretched = [&](int channel, int value) -> int {
      if (low[channel] == high[channel]) return value;
      const float scale = 255.0f / (high[channel] - low[channel]);
      return to_byte(value * scale + -low[channel] * scale);
    };
    recolor(from, stretched, to);
  }

  static void equalize(Source from, Target to) {
    Counts darker = histogram(from);
    int64_t steps[3] = {};
    for (int channel = 0; channel < 3; ++channel) {
      int64_t total = 0;
      for (int64_t& count : darker[channel]) {
        if (count > 0) steps[channel] = total / 255;
        total += std::exchange(count, total);
      }
    }
    const auto equalized = [&](int channel, int value) -> int {
      const int64_t step = steps[channel];
      return step ? std::min<int64_t>((darker[channel][value] + step / 2) / step, 255) : value;
    };
    recolor(from, equalized, to);
  }

  void saturate(Source from, Target to) const {
    constexpr float kUnit = 1.0 / 255;
    const float factor = factor_;
    for (int64_t index = 0; index < from.height * from.stride; index += 3) {
      const float red = from.bytes[index], green = from.bytes[index + 1];
      const float blue = from.bytes[index + 2];
      const float grey = to_byte(
          (red * kUnit * 0.2989f + green * kUnit * 0.587f + blue * kUnit * 0.114f) * 255.5f);
      to.bytes[index] = blend(grey, red, factor);
      to.bytes[index + 1] = blend(grey, green, factor);
      to.bytes[index + 2] = blend(grey, blue, factor);
    }
  }

  void sharpen(Source from, Target to) const {
    const float factor = factor_;
    copy_pixels(from, to);
    for (int64_t y = 1; y < from.height - 1; ++y) {
      const uint8_t* const around[3] = {from.row(y - 1), from.row(y), from.row(y + 1)};
      uint8_t* __restrict const result = to.row(y);
      for (int64_t index = 3; index < from.stride - 3; ++index) {
        float smooth = 0;
        for (int tap = 0; tap < 9; ++tap) {
          const float value = around[tap / 3][index + 3 * (tap % 3 - 1)];
          smooth = __builtin_fmaf(value, (tap == 4 ? 5.0f : 1.0f) / 13, smooth);
        }
        result[index] = blend(to_byte(smooth), around[1][index], factor);
      }
    }
  }

  void cut_out(Source from, int64_t y, int64_t x, Target to) const {
    copy_pixels(from, to);
    const int64_t left = std::clamp<int64_t>(x - reach_, 0, to.width);
    const int64_t right = std::clamp<int64_t>(x + reach_, 0, to.width);
    for (int64_t row = std::max<int64_t>(y - reach_, 0); row < std::min(y + reach_, to.height);
         ++row) {
      std::fill(to.row(row) + 3 * left, to.row(row) + 3 * right, kGrey);
    }
  }

  void rotate(Source from, float sin, Target to) const {
    const float bottom = from.height - 1, right = from.width - 1;
    warp(from, {cos_, -sin, (right - (cos_ * right - sin * bottom)) / 2},
         {sin, cos_, (bottom - (sin * right + cos_ * bottom)) / 2}, to);
  }

  // Rounds half away from zero, and gives -1 for a place outside an axis of `size`.
  static int32_t nearest(float place, int32_t size) {
    const float moved = place + 0.49999997f;
    const int32_t pixel = std::min(std::max(moved, 0.0f), 1e9f);
    return ((place > -0.5f) & (pixel < size)) ? pixel : -1;
  }

  static void warp(Source from, Weights x_from, Weights y_from, Target to) {
    const int32_t height = from.height, width = from.width;
    const uint8_t grey[3] = {kGrey, kGrey, kGrey};
    std::vector<int32_t> places(width);
    for (int32_t y = 0; y < height; ++y) {
      for (int32_t x = 0; x < width; ++x) {
        const int32_t column = nearest(x_from[0] * x + x_from[1] * y + x_from[2], width);
        const int32_t row = nearest(y_from[0] * x + y_from[1] * y + y_from[2], height);
        places[x] = (row | column) < 0 ? -1 : 3 * (row * width + column);
      }
      uint8_t* next = to.row(y);
      for (const int32_t place : places) {
        std::memcpy(next, place < 0 ? grey : from.bytes + place, 3);
        next += 3;
      }
    }
  }

  float factor_, shear_, shift_, cos_, sin_;
  int64_t threshold_, kept_bits_, reach_, addend_;
};

}  // namespace tfpp::images
