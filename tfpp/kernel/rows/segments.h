// The ops on packed rows, in which each example is a segment. They find where segments start, copy
// them into their rows, and shift the tokens of each segment by one.
#pragma once

#include <numeric>

#include "rows/arguments.h"

namespace tfpp::rows {

class Nonzero {
 public:
  template <typename Attributes>
  explicit Nonzero(const Attributes&) {}

  template <typename Call>
  void compute(const Call& call) const {
    constexpr size_t kBlock = 64;
    const auto values = input<int32_t>(call, 0);
    Buffer<int32_t> found;
    for (size_t start = 0; start < values.size(); start += kBlock) {
      const size_t size = std::min(kBlock, values.size() - start);
      const int32_t* const block = values.data() + start;
      uint32_t count = 0;
      for (size_t index = 0; index < size; ++index) count += block[index] != 0;
      if (count == 0) continue;
      int32_t* next = found.room(kBlock);
      found.set_end(next + count);
      if (count == kBlock) {
        std::iota(next, next + kBlock - 1, int32_t(start));
        next[kBlock - 1] = start + kBlock - 1;
        continue;
      }
      for (size_t index = 0; index < size; ++index) {
        *next = start + index;
        next += block[index] != 0;
      }
    }
    std::copy(found.begin(), found.end(), output<int32_t>(call, 0, {int64_t(found.size())}));
  }
};

// Puts spans of values one after another into their rows. It can leave out the first or the last
// column, and so write the features of `next_token` directly, without the whole packed rows.
class PackRows {
 public:
  enum Content { kValues, kSegmentIds, kPositions, kNextTokenMask };

  template <typename Attributes>
  explicit PackRows(const Attributes& attributes)
      : length_(integer(attributes, "length", 0)),
        filler_(integer(attributes, "filler")),
        content_(integer(attributes, "content", kValues)),
        first_column_(attributes.flag("drops_first")),
        width_(length_ - first_column_ - attributes.flag("drops_last")) {
    require(content_ <= kNextTokenMask, "a content of unknown kind");
    require(width_ >= 0, "a row is too short to drop from");
  }

  template <typename Call>
  void compute(const Call& call) const {
    const auto values = input<int32_t>(call, 0), starts = input<int32_t>(call, 1);
    const auto sizes = input<int32_t>(call, 2), rows = input<int32_t>(call, 3);
    const int64_t item = item_size(values), count = rows.size();
    require(starts.size() == rows.size() && sizes.size() == rows.size(),
            "the inputs of TfppPackRows do not match");
    int32_t row_count = 0;
    for (int64_t index = 0; index < count; ++index) {
      require(0 <= rows[index] && rows[index] < count, "a row without a segment");
      row_count = std::max(row_count, rows[index] + 1);
    }

    int32_t* const packed = padded_output(call, row_count, width_, values);
    const auto column_of = [&](int64_t place) {
      return std::clamp<int64_t>(place - first_column_, 0, width_);
    };
    std::vector<int64_t> used(row_count);
    std::vector<int32_t> segments(row_count);
    for (int64_t index = 0; index < count; ++index) {
      const int64_t row = rows[index], start = starts[index], size = sizes[index];
      require(0 <= size && size <= length_ - used[row], "a row overflows");
      if (content_ == kValues) check_span(start, start + size, values.dimension(0));
      const int64_t place = std::exchange(used[row], used[row] + size);
      const int64_t column = column_of(place), kept = column_of(place + size) - column;
      const int32_t segment_id = ++segments[row];
      if (kept == 0) continue;
      const int64_t dropped = column + first_column_ - place;
      int32_t* const target = packed + (row * width_ + column) * item;
      if (content_ == kValues) {
        std::copy_n(values.data() + (start + dropped) * item, kept * item, target);
      } else if (content_ == kPositions) {
        std::iota(target, target + kept * item, uint32_t(dropped * item));
      } else {
        std::fill_n(target, kept * item, content_ == kSegmentIds ? segment_id : 1);
        if (content_ == kNextTokenMask && dropped + kept == size) {
          std::fill_n(target + (kept - 1) * item, item, 0);
        }
      }
    }
    for (int64_t row = 0; row < row_count; ++row) {
      const int64_t column = column_of(used[row]);
      std::fill_n(packed + (row * width_ + column) * item, (width_ - column) * item, filler_);
    }
  }

 private:
  int64_t length_;
  int32_t filler_, content_;
  int64_t first_column_, width_;
};

class ShiftSegments {
 public:
  template <typename Attributes>
  explicit ShiftSegments(const Attributes& attributes) : start_(integer(attributes, "start")) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto ids = input<int32_t>(call, 0), segment_ids = input<int32_t>(call, 1);
    require(ids.rank() == 2 && segment_ids.rank() == 2 && segment_ids.size() == ids.size() &&
                segment_ids.dimension(1) == ids.dimension(1),
            "shift_right needs a segment id for each token");
    const int64_t width = ids.dimension(1), total = ids.size();
    int32_t* const shifted = output<int32_t>(call, 0, {ids.dimension(0), width});
    const int32_t *const tokens = ids.data(), *const segments = segment_ids.data(), start = start_;
    for (int64_t place = 1; place < total; ++place) {
      const int32_t own = tokens[place], earlier = tokens[place - 1];
      const int32_t moved = segments[place] == segments[place - 1] ? earlier : start;
      shifted[place] = segments[place] == 0 ? own : moved;
    }
    for (int64_t place = 0; place < total; place += width) {
      shifted[place] = segments[place] == 0 ? tokens[place] : start;
    }
  }

 private:
  int32_t start_;
};

}  // namespace tfpp::rows
