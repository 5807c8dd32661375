// Builds rows from spans of ids and constants, and cuts or pads them to a width, all in one pass.
// For example, it makes "[CLS] first [SEP] second [SEP]" and its padding.
#pragma once

#include "rows/arguments.h"

namespace tfpp::rows {

// Every row is made of the same list of parts. A part is a kind and a value, and stands for the
// value itself, for the row's span of the first or second input, or for the value repeated to the
// length of that span.
class Frame {
 public:
  enum Kind { kValue, kFirst, kSecond, kValueForFirst, kValueForSecond };

  template <typename Attributes>
  explicit Frame(const Attributes& attributes)
      : filler_(integer(attributes, "filler")), pads_left_(attributes.flag("pads_left")) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto first = input<int32_t>(call, 0), second = input<int32_t>(call, 3);
    const auto first_starts = input<int64_t>(call, 1), first_ends = input<int64_t>(call, 2);
    const auto second_starts = input<int64_t>(call, 4), second_ends = input<int64_t>(call, 5);
    const auto parts = input<int32_t>(call, 6);
    const int64_t width = scalar<int32_t>(call, 7), item = item_size(first);
    const size_t rows = first_starts.size();
    require(item == item_size(second) && parts.size() % 2 == 0 && first_ends.size() == rows &&
                second_starts.size() == rows && second_ends.size() == rows,
            "the inputs of TfppFrame do not match");
    const Source sources[] = {{first.data(), first_starts.data(), first_ends.data()},
                              {second.data(), second_starts.data(), second_ends.data()}};

    int64_t values = 0, copies[2] = {};
    for (size_t part = 0; part < parts.size(); part += 2) {
      require(kValue <= parts[part] && parts[part] <= kValueForSecond, "a part of unknown kind");
      ++(parts[part] == kValue ? values : copies[source_of(parts[part])]);
    }
    int64_t* const splits = output<int64_t>(call, 1, {int64_t(rows) + 1});
    splits[0] = 0;
    for (size_t row = 0; row < rows; ++row) {
      check_span(first_starts[row], first_ends[row], std::min(first.dimension(0), kMaxItems));
      check_span(second_starts[row], second_ends[row], std::min(second.dimension(0), kMaxItems));
      splits[row + 1] = splits[row] + values + copies[0] * sources[0].size(row) +
                        copies[1] * sources[1].size(row);
      require(splits[row + 1] < int64_t{1} << 48, "a result would not fit into memory");
    }

    int32_t* next = width >= 0          ? padded_output(call, rows, width, first)
                    : first.rank() == 1 ? output<int32_t>(call, 0, {splits[rows]})
                                        : output<int32_t>(call, 0, {splits[rows], item});
    for (size_t row = 0; row < rows; ++row) {
      const int64_t length = splits[row + 1] - splits[row];
      int64_t room = width >= 0 ? std::min(length, width) : length;
      const int64_t padding = std::max<int64_t>(width - room, 0) * item;
      if (pads_left_) next = std::fill_n(next, padding, filler_);
      for (size_t part = 0; part < parts.size(); part += 2) {
        const int32_t kind = parts[part];
        const Source& source = sources[source_of(kind)];
        const int64_t count = std::min(room, kind == kValue ? 1 : source.size(row));
        next = kind == kFirst || kind == kSecond
                   ? std::copy_n(source.values + source.starts[row] * item, count * item, next)
                   : std::fill_n(next, count * item, int32_t{parts[part + 1]});
        room -= count;
      }
      if (!pads_left_) next = std::fill_n(next, padding, filler_);
    }
  }

 private:
  struct Source {
    int64_t size(size_t row) const { return ends[row] - starts[row]; }

    const int32_t* values;
    const int64_t *starts, *ends;
  };

  static int source_of(int32_t kind) { return kind == kSecond || kind == kValueForSecond; }

  int32_t filler_;
  bool pads_left_;
};

}  // namespace tfpp::rows
