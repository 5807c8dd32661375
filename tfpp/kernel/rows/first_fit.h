// Decides which examples share a row in `pack`: from the largest down, each goes into the first row
// that has room for it. tfpp/ops/rows/first_fit.py does the same in graph ops.
#pragma once

#include <numeric>

#include "rows/arguments.h"

namespace tfpp::rows {

// The room that is left in each row, in several measures, such as the tokens of each packed
// feature. Each inner node of the tree holds the most room that any row below it has in each
// measure.
class RoomTree {
 public:
  RoomTree(size_t rows, const int32_t* capacities, size_t measures) : measures_(measures) {
    while (leaves_ < rows) leaves_ *= 2;
    for (size_t node = 0; node < 2 * leaves_; ++node) {
      room_.insert(room_.end(), capacities, capacities + measures);
    }
  }

  // The first row from `least` on that holds `need`. There must be one.
  size_t first_fit(size_t least, const int32_t* need) const {
    for (size_t node = leaves_ + least;;) {
      if (!fits(node, need)) {
        while (node % 2 == 1) node /= 2;
        ++node;
      } else if (node < leaves_) {
        node *= 2;
      } else {
        return node - leaves_;
      }
    }
  }

  // Puts up to `count` examples into a row, and returns how many it held.
  size_t fill(size_t row, const int32_t* need, size_t count) {
    int32_t* const room = &room_[(leaves_ + row) * measures_];
    for (size_t index = 0; index < measures_; ++index) {
      if (need[index] > 0) count = std::min<size_t>(count, room[index] / need[index]);
    }
    for (size_t index = 0; index < measures_; ++index) room[index] -= count * need[index];
    for (size_t node = (leaves_ + row) / 2; node > 0; node /= 2) {
      for (size_t index = 0; index < measures_; ++index) {
        const size_t child = 2 * node * measures_ + index;
        room_[node * measures_ + index] = std::max(room_[child], room_[child + measures_]);
      }
    }
    return count;
  }

 private:
  bool fits(size_t node, const int32_t* need) const {
    return std::equal(need, need + measures_, &room_[node * measures_], std::less_equal<>());
  }

  size_t measures_, leaves_ = 1;
  std::vector<int32_t> room_;
};

class FirstFit {
 public:
  template <typename Attributes>
  explicit FirstFit(const Attributes&) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto sizes = input<int32_t>(call, 0), capacities = input<int32_t>(call, 1);
    const size_t measures = capacities.size();
    require(measures > 0 && sizes.rank() == 2 && size_t(sizes.dimension(1)) == measures,
            "the inputs of TfppFirstFit do not match");
    const size_t count = sizes.dimension(0);
    const auto need = [&](size_t example) { return sizes.data() + example * measures; };

    // No two rows would fit into one, so all but one are more than half full in some measure.
    size_t most_rows = 1;
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (size_t index = measures; index-- > 0;) {
      const int32_t capacity = capacities[index];
      require(capacity > 0, "a row must have room");
      int64_t total = 0;
      for (size_t example = 0; example < count; ++example) {
        const int32_t size = need(example)[index];
        require(0 <= size && size <= capacity, "an example is larger than a row");
        total += size;
      }
      most_rows += 2 * total / capacity + 1;
      sort_stably(order, capacity,
                  [&](int32_t example) { return capacity - need(example)[index]; });
    }
    most_rows = std::min(most_rows, count);

    int32_t* const rows = output<int32_t>(call, 0, {int64_t(count)});
    RoomTree tree(most_rows, capacities.data(), measures);
    for (size_t next = 0, end = 0; next < count;) {
      const int32_t* const size = need(order[next]);
      while (end < count && std::equal(size, size + measures, need(order[end]))) ++end;
      for (size_t row = 0; next < end; ++row) {
        row = tree.first_fit(row, size);
        for (size_t held = tree.fill(row, size, end - next); held > 0; --held) {
          rows[order[next++]] = row;
        }
      }
    }

    // Rows are numbered in the order of their earliest examples.
    std::vector<int32_t> numbers(most_rows, -1);
    int32_t used = 0;
    for (size_t example = 0; example < count; ++example) {
      int32_t& number = numbers[rows[example]];
      if (number < 0) number = used++;
      rows[example] = number;
    }
  }

 private:
  // A radix sort, by keys from 0 to `largest`.
  template <typename Key>
  static void sort_stably(std::vector<int32_t>& order, int64_t largest, Key key) {
    std::vector<int32_t> sorted(order.size());
    for (int shift = 0; largest >> shift != 0; shift += 8) {
      size_t starts[257] = {};
      for (const int32_t item : order) ++starts[(key(item) >> shift & 0xFF) + 1];
      std::partial_sum(starts, starts + 257, starts);
      for (const int32_t item : order) sorted[starts[key(item) >> shift & 0xFF]++] = item;
      order.swap(sorted);
    }
  }
};

}  // namespace tfpp::rows
