// Decodes BMP, and the first frame of a GIF, to RGBA as Pillow does.
//
// TensorFlow's decoders ignore a BMP's palette, and blacken a GIF's transparent pixels.
#pragma once

#include <array>

#include "images/headers.h"

namespace tfpp::images {

using Color = std::array<uint8_t, 4>;

// Expands LZW codes until `count` palette indices are there.
inline std::vector<uint8_t> gif_indices(Bytes data, size_t count) {
  const uint32_t index_bits = data[0];
  require(1 <= index_bits && index_bits <= 8, "a GIF is damaged");
  size_t at = 1, block_end = 1;
  uint32_t pending = 0, pending_bits = 0;
  const auto next_code = [&](uint32_t bits) {
    for (; pending_bits < bits; pending_bits += 8) {
      if (at == block_end) block_end += 1 + data[at++];
      require(at < std::min(block_end, data.size()), "a GIF is cut short");
      pending |= data[at++] << pending_bits;
    }
    pending_bits -= bits;
    return std::exchange(pending, pending >> bits) & ((1u << bits) - 1);
  };

  // Each code above the two special ones stands for a run of the indices written so far.
  struct Run {
    size_t start, size;
  };
  std::vector<Run> runs;
  std::vector<uint8_t> indices;
  const uint32_t clear = 1 << index_bits, first_run = clear + 2;
  uint32_t bits = index_bits + 1;
  while (indices.size() < count) {
    const uint32_t code = next_code(bits);
    const size_t start = indices.size();
    if (code == clear) {
      runs.clear();
      bits = index_bits + 1;
      continue;
    }
    if (code < clear) {
      indices.push_back(code);
    } else {
      require(code >= first_run && code - first_run < runs.size(), "a GIF is damaged or cut short");
      const Run run = runs[code - first_run];
      for (size_t step = 0; step < run.size; ++step) indices.push_back(indices[run.start + step]);
    }
    // The next code stands for this run and the index that will follow it.
    if (first_run + runs.size() < 4096) {
      if (first_run + runs.size() >= 1u << bits) ++bits;
      runs.push_back({start, indices.size() - start + 1});
    }
  }
  return indices;
}

inline void decode_gif(Bytes file, int64_t height, int64_t width, Color* pixels) {
  const GifFrame frame(file);
  Color colors[256];
  for (uint32_t index = 0; index < 256; ++index) {
    for (int channel = 0; channel < 3; ++channel) {
      colors[index][channel] = frame.palette.size() ? frame.palette[3 * index + channel] : index;
    }
    colors[index][3] = frame.transparent == index ? 0 : 255;
  }
  const std::vector<uint8_t> indices = gif_indices(frame.data, frame.height * frame.width);
  std::fill_n(pixels, height * width, colors[frame.transparent.value_or(0)]);
  const uint8_t* next = indices.data();
  const auto write_rows = [&](int64_t first, int64_t step) {
    for (int64_t y = first; y < frame.height; y += step) {
      Color* const row = pixels + (frame.top + y) * width + frame.left;
      for (int64_t x = 0; x < frame.width; ++x) row[x] = colors[*next++];
    }
  };
  write_rows(0, frame.is_interlaced ? 8 : 1);
  for (int step = 8; frame.is_interlaced && step > 1; step /= 2) write_rows(step / 2, step);
}

// Calls `write(y, x, index)` for the pixels that a BMP's runs cover.
template <typename Write>
void expand_bmp_runs(const BmpLayout& layout, Write write) {
  enum Escape { kEndOfRow, kEndOfImage, kSkip };
  const Bytes data = layout.data;
  const int64_t per_byte = layout.compression == BmpLayout::kRuns4 ? 2 : 1;
  int64_t y = 0, x = 0;
  const auto add = [&](uint32_t byte, int64_t step) {
    if (x < layout.width) write(y, x++, per_byte == 1 ? byte : step % 2 ? byte & 15 : byte >> 4);
  };
  for (size_t at = 0; y < layout.height - 1 || (y < layout.height && x < layout.width); at += 2) {
    require(at + 2 <= data.size(), "a BMP is cut short");
    const int64_t count = data[at], value = data[at + 1];
    if (count > 0) {
      for (int64_t step = 0; step < count; ++step) add(value, step);
    } else if (value == kEndOfRow) {
      x = 0;
      ++y;
    } else if (value == kEndOfImage) {
      return;
    } else if (value == kSkip) {
      at += 2;
      x += data[at];
      y += data[at + 1];
    } else {
      for (int64_t step = 0; step < value; ++step) add(data[at + 2 + step / per_byte], step);
      at += ((value + per_byte - 1) / per_byte + 1) / 2 * 2;
    }
  }
}

inline void decode_bmp(Bytes file, Color* pixels) {
  const BmpLayout layout(file);
  const int64_t height = layout.height, width = layout.width, bits = layout.bits;
  const bool has_palette = bits == 1 || bits == 4 || bits == 8;
  require(
      (has_palette && layout.compression <= BmpLayout::kRuns4) ||
          ((bits == 16 || bits == 24 || bits == 32) &&
           (layout.compression == BmpLayout::kRaw || layout.compression == BmpLayout::kBitFields)),
      "a BMP has an unknown depth or compression");
  const auto pixel = [&](int64_t y, int64_t x) -> Color& {
    return pixels[(layout.is_top_down ? y : height - 1 - y) * width + x];
  };
  const auto color_at = [&](uint32_t index) {
    const Bytes entry = layout.palette.part(index * layout.color_size);
    return Color{uint8_t(entry[2]), uint8_t(entry[1]), uint8_t(entry[0]), 255};
  };
  if (has_palette && layout.compression != BmpLayout::kRaw) {
    std::fill_n(pixels, height * width, color_at(0));
    return expand_bmp_runs(
        layout, [&](int64_t y, int64_t x, uint32_t index) { pixel(y, x) = color_at(index); });
  }

  const auto color_of = [&](uint32_t value) {
    Color color = {0, 0, 0, 255};
    for (int channel = 0; channel < 4; ++channel) {
      const uint64_t mask = layout.masks[channel];
      if (mask != 0) color[channel] = (value & mask) * 255 / mask;
    }
    return color;
  };
  const int64_t stride = (width * bits + 31) / 32 * 4;
  require(layout.data.size() >= size_t((height - 1) * stride + (width * bits + 7) / 8),
          "a BMP is cut short");
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const uint32_t value = layout.data.little_endian(y * stride + x * bits / 8, (bits + 7) / 8);
      pixel(y, x) = has_palette ? color_at(value >> (8 - bits - x * bits % 8) & ((1 << bits) - 1))
                                : color_of(value);
    }
  }
}

class DecodeBitmap {
 public:
  template <typename Attributes>
  explicit DecodeBitmap(const Attributes&) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto files = call.texts(0);
    require(files.size() == 1, "an op was given several values in place of one");
    const Bytes file(files[0]);
    const Header header = read_header(file);
    require(header.format == kGif || header.format == kBmp, "a file is neither a GIF nor a BMP");
    auto* const pixels =
        reinterpret_cast<Color*>(output<uint8_t>(call, 0, {header.height, header.width, 4}));
    header.format == kGif ? decode_gif(file, header.height, header.width, pixels)
                          : decode_bmp(file, pixels);
  }
};

}  // namespace tfpp::images
