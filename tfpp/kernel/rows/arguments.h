// Checked access to the inputs, attributes and outputs of the ops on rows of ids. Each of those ops
// is a faster version of a function written in graph ops, and gives the same bytes.
//
// The ops take their attributes and tensors through templates, with the interface in
// tensorflow/op.h, so that tests can run them without TensorFlow. They check every argument, since
// a stored graph may pass anything.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <vector>

#include "base/buffer.h"
#include "base/error.h"

namespace tfpp::rows {

constexpr int64_t kMaxItems = std::numeric_limits<int32_t>::max();

inline void require(bool holds, const char* what) {
  if (!holds) throw Error(std::string("tfpp: ") + what + ".");
}

template <typename T, typename Call>
auto input(const Call& call, int index) {
  auto tensor = call.template input<T>(index);
  require(tensor.size() <= kMaxItems,
          "a batch has more than 2,147,483,647 tokens. Lower the batch size");
  return tensor;
}

template <typename T, typename Call>
T scalar(const Call& call, int index) {
  const auto tensor = input<T>(call, index);
  require(tensor.size() == 1, "an op was given several values in place of one");
  return tensor[0];
}

template <typename Attributes>
int32_t integer(const Attributes& attributes, const char* name, int64_t least = -kMaxItems - 1) {
  const int64_t value = attributes.integer(name);
  require(least <= value && value <= kMaxItems, "an attribute of an op is out of range");
  return value;
}

template <typename T, typename Call>
T* output(const Call& call, int index, std::initializer_list<int64_t> shape) {
  double count = 1;
  for (const int64_t size : shape) count *= std::max<int64_t>(size, 1);
  require(count < 0x1p48, "a result would not fit into memory");
  T* const values = call.template output<T>(index, shape);
  const bool is_empty = std::count(shape.begin(), shape.end(), 0);
  if (!is_empty && count * sizeof(T) >= 2 * kHugePage) prefer_huge_pages(values, count * sizeof(T));
  return values;
}

// The int32s in each item of a vector, or of a matrix whose rows are the items.
template <typename Tensor>
int64_t item_size(const Tensor& values) {
  require(values.rank() == 1 || (values.rank() == 2 && values.size() <= kMaxItems &&
                                 values.dimension(1) <= kMaxItems),
          "items must be a vector or a matrix");
  return values.rank() == 2 ? values.dimension(1) : 1;
}

// A matrix with items of the shape that `like` has.
template <typename Call, typename Tensor>
int32_t* padded_output(const Call& call, int64_t rows, int64_t width, const Tensor& like) {
  return like.rank() == 1 ? output<int32_t>(call, 0, {rows, width})
                          : output<int32_t>(call, 0, {rows, width, like.dimension(1)});
}

inline void check_span(int64_t start, int64_t end, int64_t count) {
  require(0 <= start && start <= end && end <= count, "a row lies outside its values");
}

}  // namespace tfpp::rows
