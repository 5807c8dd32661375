// Turns an image's bytes into normalized floats through a lookup table, and lays them out as the
// patches or planes that a model takes.
#pragma once

#include "images/image.h"

namespace tfpp::images {

// Gives one row for each patch. A model that takes whole images has a single patch.
//
// The patches come row by row, in squares of `merge` by `merge`. With `channels_first` each holds
// its three planes in turn, and each plane `frames` times, as if the image were a still video.
class Patches {
 public:
  template <typename Attributes>
  explicit Patches(const Attributes& attributes)
      : merge_(integer(attributes, "merge", 1)),
        frames_(integer(attributes, "frames", 1)),
        channels_first_(attributes.flag("channels_first")) {
    require(frames_ <= (channels_first_ ? 1024 : 1), "an attribute of an op is out of range");
  }

  template <typename Call>
  void compute(const Call& call) const {
    const auto pixels = call.template input<uint8_t>(0);
    // A batch that a filter has emptied has no pixels.
    if (pixels.size() == 0) return void(output<float>(call, 0, {0, 0}));
    const Source image = view_image(pixels);
    const auto table = sized_input<float>(call, 1, 256 * 3);
    const auto patch = sized_input<int32_t>(call, 2, 2);
    const int64_t height = patch[0], width = patch[1];
    require(height > 0 && width > 0 && image.height % (height * merge_) == 0 &&
                image.width % (width * merge_) == 0,
            "an image must be a whole number of patches");
    const int64_t rows = image.height / height, columns = image.width / width;
    float* next = output<float>(call, 0, {rows * columns, 3 * frames_ * height * width});
    for (int64_t top = 0; top < rows; top += merge_) {
      for (int64_t left = 0; left < columns; left += merge_) {
        for (int64_t inner = 0; inner < merge_ * merge_; ++inner) {
          const Source part = image.part((top + inner / merge_) * height,
                                         (left + inner % merge_) * width, height, width);
          channels_first_ ? write_planes(part, table.data(), next)
                          : write_pixels(part, table.data(), next);
          next += 3 * frames_ * height * width;
        }
      }
    }
  }

 private:
  static void write_pixels(Source part, const float* table, float* next) {
    for (int64_t y = 0; y < part.height; ++y) {
      const uint8_t* pixel = part.row(y);
      for (int64_t x = 0; x < part.width; ++x, pixel += 3) {
        for (int channel = 0; channel < 3; ++channel) *next++ = table[3 * pixel[channel] + channel];
      }
    }
  }

  void write_planes(Source part, const float* table, float* planes) const {
    const int64_t area = part.height * part.width;
    for (int channel = 0; channel < 3; ++channel) {
      float *const plane = planes + channel * frames_ * area, *next = plane;
      for (int64_t y = 0; y < part.height; ++y) {
        const uint8_t* const values = part.row(y) + channel;
        for (int64_t x = 0; x < part.width; ++x) *next++ = table[3 * values[3 * x] + channel];
      }
      for (int64_t frame = 1; frame < frames_; ++frame) next = std::copy_n(plane, area, next);
    }
  }

  int64_t merge_, frames_;
  bool channels_first_;
};

}  // namespace tfpp::images
