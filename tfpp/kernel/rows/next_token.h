// A language model's inputs, targets and loss mask, as in tfpp/ops/objectives/next_token.py.
//
// TensorFlow's own slices and casts hand matrices of this size to its thread pool, which costs
// several times the work itself.
#pragma once

#include "rows/arguments.h"

namespace tfpp::rows {

// Calls `write(row, target, count)` to make a row of `count` values from one that has one more.
template <typename Call, typename Write>
void write_shorter_rows(const Call& call, Write write) {
  const auto values = input<int32_t>(call, 0);
  require(values.rank() == 2, "next_token needs a matrix");
  const int64_t rows = values.dimension(0), width = values.dimension(1);
  const int64_t count = std::max<int64_t>(width - 1, 0);
  int32_t* const result = output<int32_t>(call, 0, {rows, count});
  for (int64_t row = 0; row < rows && count > 0; ++row) {
    write(values.data() + row * width, result + row * count, count);
  }
}

// Drops the first or the last value of each row.
class ShortenRows {
 public:
  template <typename Attributes>
  explicit ShortenRows(const Attributes& attributes)
      : drops_first_(attributes.flag("drops_first")) {}

  template <typename Call>
  void compute(const Call& call) const {
    write_shorter_rows(call, [&](const int32_t* row, int32_t* target, int64_t count) {
      std::copy_n(row + drops_first_, count, target);
    });
  }

 private:
  bool drops_first_;
};

// Writes 1 for each token that the next one follows in the same segment, and 0 for the others.
class NextTokenMask {
 public:
  template <typename Attributes>
  explicit NextTokenMask(const Attributes&) {}

  template <typename Call>
  void compute(const Call& call) const {
    write_shorter_rows(call, [](const int32_t* segment_ids, int32_t* target, int64_t count) {
      for (int64_t place = 0; place < count; ++place) {
        target[place] = (segment_ids[place] == segment_ids[place + 1]) & (segment_ids[place] != 0);
      }
    });
  }
};

}  // namespace tfpp::rows
