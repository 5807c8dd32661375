// Finds the tokens of an answer in each row, as tfpp/ops/encoding/answer_span.py does.
#pragma once

#include "rows/arguments.h"

namespace tfpp::rows {

class FindAnswers {
 public:
  template <typename Attributes>
  explicit FindAnswers(const Attributes& attributes)
      : sequence_(integer(attributes, "sequence")), no_answer_(integer(attributes, "no_answer")) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto offsets = input<int32_t>(call, 0), sequence_ids = input<int32_t>(call, 1);
    const auto attention = input<int32_t>(call, 2);
    const auto lows = input<int32_t>(call, 3), highs = input<int32_t>(call, 4);
    const auto gaps_before = input<int32_t>(call, 5), gaps_after = input<int32_t>(call, 6);
    const size_t rows = lows.size();
    require(sequence_ids.rank() == 2 && size_t(sequence_ids.dimension(0)) == rows &&
                offsets.size() == 2 * sequence_ids.size() && highs.size() == rows &&
                attention.rank() == 2 &&
                (attention.size() == 0 || size_t(attention.dimension(0)) == rows) &&
                gaps_after.size() == gaps_before.size() &&
                (gaps_before.size() == 1 || gaps_before.size() == rows),
            "answer_span needs one answer for each row, and offsets as long as the sequence ids");
    const int64_t width = sequence_ids.dimension(1);

    int32_t* const firsts = output<int32_t>(call, 0, {int64_t(rows)});
    int32_t* const lasts = output<int32_t>(call, 1, {int64_t(rows)});
    for (size_t row = 0; row < rows; ++row) {
      const int32_t low = lows[row], high = highs[row];
      int32_t first = -1, last = -1, least_begin = kMaxItems, most_end = 0;
      for (int64_t place = 0, index = row * width; place < width; ++place, ++index) {
        if (sequence_ids[index] != sequence_) continue;
        const int32_t begin = offsets[2 * index], end = offsets[2 * index + 1];
        least_begin = std::min(least_begin, begin);
        most_end = std::max(most_end, end);
        if (end <= low || begin >= high) continue;
        if (first < 0) first = place;
        last = place;
      }
      const size_t gap = gaps_before.size() == 1 ? 0 : row;
      if (first < 0 || low < 0 || low >= high || int64_t{least_begin} - gaps_before[gap] > low ||
          int64_t{most_end} + gaps_after[gap] < high) {
        first = last = attention.size() == 0 ? no_answer_ : first_attended(attention, row);
      }
      firsts[row] = first;
      lasts[row] = last;
    }
  }

 private:
  template <typename Tensor>
  static int32_t first_attended(const Tensor& attention, size_t row) {
    const int64_t width = attention.dimension(1);
    const int32_t* const mask = attention.data() + row * width;
    return std::find_if(mask, mask + width, [](int32_t value) { return value != 0; }) - mask;
  }

  int32_t sequence_, no_answer_;
};

}  // namespace tfpp::rows
