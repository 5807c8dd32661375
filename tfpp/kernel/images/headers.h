// Reads the format, size, orientation and transparency of an image file from its header, without
// decoding the pixels. It knows JPEG, PNG, WebP, GIF and BMP.
#pragma once

#include <optional>
#include <string_view>

#include "images/image.h"

namespace tfpp::images {

// Stored graphs hold these numbers.
enum Format { kUnknown, kJpeg, kPng, kWebp, kGif, kBmp };

// A part of a file. Whatever lies past its end reads as nothing, or as zeros.
class Bytes {
 public:
  explicit Bytes(std::string_view content = {}) : content_(content) {}

  size_t size() const { return content_.size(); }
  uint32_t operator[](size_t at) const { return at < size() ? uint8_t(content_[at]) : 0; }
  Bytes part(size_t at, size_t count = -1) const {
    return Bytes(content_.substr(std::min(at, size()), count));
  }
  bool has(size_t at, std::string_view text) const {
    return part(at, text.size()).content_ == text;
  }
  size_t find(std::string_view text, size_t from) const { return content_.find(text, from); }

  uint32_t big_endian(size_t at, int count) const {
    return count ? big_endian(at, count - 1) << 8 | (*this)[at + count - 1] : 0;
  }
  uint32_t little_endian(size_t at, int count) const {
    return count ? little_endian(at + 1, count - 1) << 8 | (*this)[at] : 0;
  }

 private:
  std::string_view content_;
};

struct Header {
  Format format = kUnknown;
  // As stored, before the image is turned upright.
  int64_t height = 0, width = 0;
  bool has_alpha = false, is_deep_grey = false;
  Bytes exif, xmp;
};

constexpr std::string_view kExifMark("Exif\0\0", 6);

inline std::optional<uint32_t> orientation_in_exif(Bytes exif) {
  while (exif.has(0, kExifMark)) exif = exif.part(kExifMark.size());
  const bool is_big_endian = exif.has(0, "MM");
  if (!is_big_endian && !exif.has(0, "II")) return {};
  const auto number = [&](size_t at, int count) {
    return is_big_endian ? exif.big_endian(at, count) : exif.little_endian(at, count);
  };
  constexpr uint32_t kOrientation = 0x112, kShort = 3, kLong = 4;
  const size_t directory = number(4, 4);
  for (size_t index = 0, entry = directory + 2;
       index < number(directory, 2) && entry + 12 <= exif.size(); ++index, entry += 12) {
    if (number(entry, 2) != kOrientation) continue;
    const uint32_t type = number(entry + 2, 2);
    return number(entry + 8, type == kShort ? 2 : type == kLong ? 4 : 0);
  }
  return {};
}

inline uint32_t orientation_in_xmp(Bytes xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at = 0; (at = xmp.find(kName, at)) != std::string_view::npos;) {
    at += kName.size();
    const size_t gap = xmp.has(at, "=\"") ? 2 : xmp.has(at, ">");
    if (gap > 0 && xmp[at + gap] - '0' < 10) return xmp[at + gap] - '0';
  }
  return 1;
}

// From 1 to 8, as in EXIF. Like Pillow, it looks in the XMP only if the EXIF has none.
inline int read_orientation(const Header& header) {
  const auto in_exif = orientation_in_exif(header.exif);
  const uint32_t value = in_exif ? *in_exif : orientation_in_xmp(header.xmp);
  return 1 <= value && value <= 8 ? value : 1;
}

inline Header jpeg_header(Bytes file) {
  Header header;
  constexpr uint32_t kStartOfScan = 0xDA, kMetadata = 0xE1;
  for (size_t at = 2; at < file.size() && !(file[at] == 0xFF && file[at + 1] == kStartOfScan);) {
    const uint32_t marker = file[at + 1];
    const bool has_length = 0xC0 <= marker && marker < 0xFF && (marker < 0xD0 || marker > 0xD9);
    if (file[at] != 0xFF || !has_length) {
      ++at;
      continue;
    }
    const size_t length = std::max(file.big_endian(at + 2, 2), 2u);
    const Bytes segment = file.part(at + 4, length - 2);
    if (marker <= 0xCF && marker != 0xC4 && marker != 0xC8 && marker != 0xCC) {
      header.height = segment.big_endian(1, 2);
      header.width = segment.big_endian(3, 2);
    } else if (marker == kMetadata && segment.has(0, kExifMark) && header.exif.size() == 0) {
      header.exif = segment;
    } else if (marker == kMetadata && segment.has(0, "http://ns.adobe.com/xap/1.0/")) {
      header.xmp = segment;
    }
    at += 2 + length;
  }
  header.format = kJpeg;
  return header;
}

inline Header png_header(Bytes file) {
  Header header;
  header.format = kPng;
  header.width = file.big_endian(16, 4);
  header.height = file.big_endian(20, 4);
  header.has_alpha = file[25] & 4;
  header.is_deep_grey = file[24] == 16 && file[25] == 0;
  for (size_t at = 8; at + 8 <= file.size() && !file.has(at + 4, "IEND");) {
    const Bytes chunk = file.part(at + 8, file.big_endian(at, 4));
    header.has_alpha |= file.has(at + 4, "tRNS");
    if (file.has(at + 4, "eXIf")) header.exif = chunk;
    if (file.has(at + 4, "iTXtXML:com.adobe.xmp")) header.xmp = chunk;
    at += 12 + chunk.size();
  }
  return header;
}

inline Header webp_header(Bytes file) {
  Header header;
  header.format = kWebp;
  if (file.has(12, "VP8 ")) {
    header.width = file.little_endian(26, 2) & 0x3FFF;
    header.height = file.little_endian(28, 2) & 0x3FFF;
  } else if (file.has(12, "VP8L")) {
    const uint32_t bits = file.little_endian(21, 4);
    header.width = 1 + (bits & 0x3FFF);
    header.height = 1 + (bits >> 14 & 0x3FFF);
    header.has_alpha = bits >> 28 & 1;
  } else if (file.has(12, "VP8X")) {
    header.width = 1 + file.little_endian(24, 3);
    header.height = 1 + file.little_endian(27, 3);
    header.has_alpha = file[20] & 0x10;
    for (size_t at = 12; at + 8 <= file.size();) {
      const Bytes chunk = file.part(at + 8, file.little_endian(at + 4, 4));
      if (file.has(at, "EXIF") && file[20] & 0x08) header.exif = chunk;
      if (file.has(at, "XMP ") && file[20] & 0x04) header.xmp = chunk;
      at += 8 + chunk.size() + chunk.size() % 2;
    }
  }
  return header;
}

// The first frame of a GIF.
struct GifFrame {
  explicit GifFrame(Bytes file) {
    size_t at = 13;
    const auto take_palette = [&](uint32_t flags) {
      if (flags & 0x80) at += (palette = file.part(at, 6 << (flags & 7))).size();
    };
    take_palette(file[10]);
    while (at < file.size() && file[at] != ',' && file[at] != ';') {
      if (file[at++] != '!') continue;
      constexpr uint32_t kGraphicControl = 0xF9;
      if (file[at] == kGraphicControl && file[at + 2] & 1) transparent = file[at + 5];
      for (++at; file[at] != 0;) at += 1 + file[at];
      ++at;
    }
    if (file[at] != ',') return;
    left = file.little_endian(at + 1, 2);
    top = file.little_endian(at + 3, 2);
    width = file.little_endian(at + 5, 2);
    height = file.little_endian(at + 7, 2);
    is_interlaced = file[at + 9] & 0x40;
    at += 10;
    take_palette(file[at - 1]);
    data = file.part(at);
  }

  int64_t top = 0, left = 0, height = 0, width = 0;
  bool is_interlaced = false;
  std::optional<uint32_t> transparent;
  Bytes palette, data;
};

inline Header gif_header(Bytes file) {
  const GifFrame frame(file);
  Header header;
  header.format = kGif;
  header.width = std::max<int64_t>(file.little_endian(6, 2), frame.left + frame.width);
  header.height = std::max<int64_t>(file.little_endian(8, 2), frame.top + frame.height);
  header.has_alpha = frame.transparent.has_value();
  return header;
}

// The two headers of a BMP.
struct BmpLayout {
  enum Compression { kRaw, kRuns8, kRuns4, kBitFields };

  explicit BmpLayout(Bytes file) {
    const size_t size = file.little_endian(14, 4);
    const bool is_os2 = size == 12;
    const int field = is_os2 ? 2 : 4;
    width = file.little_endian(18, field);
    const int64_t signed_height = static_cast<int32_t>(file.little_endian(18 + field, field));
    height = std::abs(signed_height);
    is_top_down = signed_height < 0;
    bits = file.little_endian(20 + 2 * field, 2);
    compression = is_os2 ? 0 : file.little_endian(30, 4);
    color_size = is_os2 ? 3 : 4;
    size_t start = file.little_endian(10, 4);
    if (bits <= 8) {
      const size_t stated = is_os2 ? 0 : file.little_endian(46, 4);
      palette = file.part(14 + size, color_size * (stated ? stated : 1 << bits));
      // Some programs leave the palette out of the offset.
      if (start == 14 + size) start += palette.size();
    }
    data = file.part(start);
    for (int channel = 0; channel < 3; ++channel) {
      masks[channel] = bits == 16 ? 0x7C00 >> 5 * channel : 0xFF0000 >> 8 * channel;
    }
    for (int channel = 0; compression == kBitFields && channel < (size >= 56 ? 4 : 3); ++channel) {
      masks[channel] = file.little_endian(54 + 4 * channel, 4);
    }
  }

  int64_t height, width;
  bool is_top_down;
  uint32_t bits, compression, color_size;
  uint32_t masks[4] = {};  // red, green, blue and alpha
  Bytes palette, data;
};

inline Header bmp_header(Bytes file) {
  const BmpLayout layout(file);
  Header header;
  header.format = kBmp;
  header.height = layout.height;
  header.width = layout.width;
  header.has_alpha = layout.bits == 32 && layout.masks[3] != 0;
  return header;
}

// A file that is no image, or states no size, has the format kUnknown.
inline Header read_header(Bytes file) {
  Header header;
  if (file.has(0, "\xFF\xD8\xFF")) header = jpeg_header(file);
  if (file.has(0, "\x89PNG\r\n\x1A\n")) header = png_header(file);
  if (file.has(0, "RIFF") && file.has(8, "WEBP")) header = webp_header(file);
  if (file.has(0, "GIF87a") || file.has(0, "GIF89a")) header = gif_header(file);
  if (file.has(0, "BM")) header = bmp_header(file);
  const auto [least, most] = std::minmax(header.height, header.width);
  return least > 0 && most <= rows::kMaxItems ? header : Header();
}

// Gives a row of six numbers for each file. tfpp/ops/images/headers.py names them.
class ReadHeaders {
 public:
  template <typename Attributes>
  explicit ReadHeaders(const Attributes&) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto files = call.texts(0);
    int32_t* next = output<int32_t>(call, 0, {static_cast<int64_t>(files.size()), 6});
    for (const std::string_view file : files) {
      const Header header = read_header(Bytes(file));
      *next++ = header.format;
      *next++ = header.height;
      *next++ = header.width;
      *next++ = read_orientation(header);
      *next++ = header.has_alpha;
      *next++ = header.is_deep_grey;
    }
  }
};

}  // namespace tfpp::images
