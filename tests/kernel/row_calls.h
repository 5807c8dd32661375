// Runs an op on rows, whole, on arguments made from any bytes. It may refuse them, and else must
// write every byte of its outputs, the same with and without vector code.
//
// The arguments are sound unless a byte says otherwise, since random ones would all be refused.
#pragma once

#include <any>
#include <cstdio>
#include <map>
#include <string_view>

#include "rows/answers.h"
#include "rows/corruption.h"
#include "rows/first_fit.h"
#include "rows/frame.h"
#include "rows/masks.h"
#include "rows/next_token.h"
#include "rows/segments.h"
#include "rows/stored_ids.h"

namespace tfpp::testing {

// Each tensor is a block of its exact size, so that the address sanitizer sees any access past it.
template <typename T>
struct FakeTensor {
  const T* data() const { return values.data(); }
  size_t size() const { return values.size(); }
  const T& operator[](size_t index) const { return values[index]; }
  int rank() const { return shape.size(); }
  int64_t dimension(int axis) const { return shape[axis]; }

  std::vector<T> values;
  std::vector<int64_t> shape;
};

// Stands for both the Attributes and the OpCall of tensorflow/op.h.
class FakeCall {
 public:
  explicit FakeCall(std::string_view bytes) : bytes_(bytes) {}

  int64_t upto(int64_t most) { return (byte() << 8 | byte()) % (most + 1); }

  template <typename T, typename Make>
  void add(std::vector<int64_t> shape, Make make) {
    if (rarely()) shape.push_back(upto(2));
    if (rarely()) shape.clear();
    for (int64_t& size : shape) size = rarely() ? upto(size + 1) : size;
    size_t count = 1;
    for (const int64_t size : shape) count *= size;
    FakeTensor<T> tensor{std::vector<T>(count), shape};
    for (size_t index = 0; index < count; ++index) tensor.values[index] = make(index);
    if (count > 0 && rarely()) tensor.values[upto(count - 1)] = extreme<T>();
    inputs_.push_back(std::move(tensor));
  }
  void set(const char* name, int64_t value) {
    numbers_[name] = rarely() ? extreme<int64_t>() : value;
  }
  void add_text(std::string text) {
    if (rarely()) text.resize(upto(text.size()));
    while (!text.empty() && byte() >= 224) text[upto(text.size() - 1)] = byte();
    texts_.emplace_back(text.begin(), text.end());
  }

  std::string text(const char*) const { return "ids"; }
  std::vector<std::string_view> texts(int) const {
    std::vector<std::string_view> views;
    for (const auto& text : texts_) views.emplace_back(text.data(), text.size());
    return views;
  }
  int64_t integer(const char* name) const { return numbers_.at(name); }
  bool flag(const char* name) const { return integer(name); }
  float real(const char* name) const { return integer(name) / 10.0f; }

  template <typename T>
  FakeTensor<T> input(int index) const {
    return std::any_cast<FakeTensor<T>>(inputs_.at(index));
  }

  template <typename T>
  T* output(int index, std::initializer_list<int64_t> shape) const {
    size_t bytes = sizeof(T);
    for (const int64_t size : shape) bytes *= size;
    if (bytes > 1 << 20) throw Error("out of memory");
    return reinterpret_cast<T*>((outputs_[index] = std::vector<char>(bytes, garbage_)).data());
  }

  // Returns whether the op took the arguments.
  template <typename Kernel>
  bool run() {
    try {
      const Kernel kernel(*this);
      vectors_in_use = Vectors::kNone;
      kernel.compute(*this);
      vectors_in_use = best_vectors();
      const auto first = std::move(outputs_);
      outputs_.clear();
      garbage_ = ~garbage_;
      kernel.compute(*this);
      if (first == outputs_) return true;
    } catch (const Error&) {
      return false;
    }
    std::fprintf(stderr, "failed: an op on rows gave two results\n");
    std::abort();
  }

 private:
  int byte() { return next_ < bytes_.size() ? uint8_t(bytes_[next_++]) : 0; }
  bool rarely() { return byte() >= 252; }

  template <typename T>
  T extreme() {
    using Limits = std::numeric_limits<T>;
    const T values[] = {Limits::max(), Limits::lowest(), Limits::quiet_NaN(),
                        T(-1),         T(upto(0xFFFF)),  T(rows::kMaxItems)};
    return values[upto(5)];
  }

  std::string_view bytes_;
  size_t next_ = 0;
  char garbage_ = 0x55;
  std::vector<std::any> inputs_;
  std::vector<std::vector<char>> texts_;
  std::map<std::string, int64_t> numbers_;
  mutable std::map<int, std::vector<char>> outputs_;
};

// A field of a protocol buffer, of the kind that has a length.
inline std::string field(int number, const std::string& content) {
  std::string bytes(1, number << 3 | 2);
  size_t size = content.size();
  for (; size >= 128; size >>= 7) bytes += char(size | 128);
  return bytes + char(size) + content;
}

inline std::string example(FakeCall& call, int64_t most_ids) {
  std::string entries;
  for (const char* name : {"id", "ids"}) {
    std::string list;
    for (int64_t left = call.upto(most_ids); left > 0; --left) {
      list += std::string(call.upto(9), char(call.upto(127) | 128)) + char(call.upto(127));
    }
    entries += field(1, field(1, name) + field(2, field(3, list.empty() ? "" : field(1, list))));
  }
  return field(1, entries);
}

constexpr int kRowOps = 11;

inline bool run_row_op(int op, std::string_view bytes) {
  FakeCall call(bytes);
  const int64_t count = call.upto(6), width = call.upto(80), total = count * width;
  const auto upto = [&](int64_t most) { return [&call, most](size_t) { return call.upto(most); }; };
  const auto row_start = [&](size_t row) { return row * width; };
  const auto items = call.upto(1) ? std::vector{total} : std::vector{total, call.upto(2)};
  switch (op) {
    case 0:
      for (int source = 0; source < 2; ++source) {
        call.add<int32_t>(items, [](size_t index) { return index; });
        call.add<int64_t>({count}, row_start);
        call.add<int64_t>({count}, [&](size_t row) { return row * width + call.upto(width); });
      }
      call.add<int32_t>({call.upto(5), 2}, upto(4));
      call.add<int32_t>({}, [&](size_t) { return call.upto(1) ? -1 : call.upto(200); });
      call.set("filler", 7);
      call.set("pads_left", call.upto(1));
      return call.run<rows::Frame>();
    case 1: {
      const auto shape = call.upto(1) ? std::vector{total} : std::vector{count, width};
      const int64_t largest_id = call.upto(12);
      for (int copy = 0; copy < 2; ++copy) call.add<int32_t>(shape, upto(largest_id));
      call.add<int64_t>({count + 1}, row_start);
      call.add<uint64_t>({count}, upto(0xFFFF));
      call.add<double>({}, [&](size_t) { return call.upto(10) / 10.0; });
      call.add<int32_t>({10}, [&, heads = call.upto(1) ? 0x8100 : 0xFFFF](size_t) {
        return call.upto(31) << 16 | call.upto(heads);
      });
      call.add<int32_t>({3}, upto(9));
      call.add<uint8_t>({call.upto(1) << 16}, [](size_t index) { return index % 3 == 0; });
      for (const char* name :
           {"mask_id", "mask_below", "random_below", "max_predictions", "longest_forced_word"}) {
        call.set(name, call.upto(10));
      }
      return call.run<rows::MaskTokens>();
    }
    case 2:
      call.add<int32_t>({total}, [](size_t index) { return index; });
      call.add<int32_t>({count}, row_start);
      call.add<int32_t>({count}, upto(width));
      call.add<uint64_t>({count}, upto(0xFFFF));
      call.add<int32_t>({1 + call.upto(30)}, upto(9));
      call.add<double>({}, [&](size_t) { return call.upto(10) / 10.0; });
      call.add<double>({}, [&](size_t) { return 1 + call.upto(6) / 2.0; });
      return call.run<rows::CorruptSpans>();
    case 3:
      call.add<int32_t>({total}, upto(call.upto(300)));
      return call.run<rows::Nonzero>();
    case 4: {
      const int64_t measures = 1 + call.upto(2), capacity = 1 + call.upto(call.upto(1) ? 9 : 600);
      call.add<int32_t>({width, measures}, upto(capacity));
      call.add<int32_t>({measures}, [&](size_t) { return capacity; });
      return call.run<rows::FirstFit>();
    }
    case 5:
      call.add<int32_t>(items, [](size_t index) { return index; });
      call.add<int32_t>({count}, row_start);
      call.add<int32_t>({count}, upto(width));
      call.add<int32_t>({count}, upto(count / 2));
      call.set("length", 2 * width);
      call.set("filler", 7);
      call.set("content", call.upto(3));
      for (const char* name : {"drops_first", "drops_last"}) call.set(name, call.upto(1));
      return call.run<rows::PackRows>();
    case 6:
      for (int copy = 0; copy < 2; ++copy) call.add<int32_t>({count, width}, upto(2));
      call.set("start", 7);
      return call.run<rows::ShiftSegments>();
    case 7:
      for (int64_t row = 0; row < count; ++row) call.add_text(example(call, width / 2));
      return call.run<rows::ParseIds>();
    case 8:
      call.add<int32_t>({count, width}, upto(2));
      call.set("drops_first", call.upto(1));
      return call.run<rows::ShortenRows>();
    case 9:
      call.add<int32_t>({count, width}, upto(2));
      return call.run<rows::NextTokenMask>();
    default:
      call.add<int32_t>({count, width, 2}, upto(50));
      for (int copy = 0; copy < 2; ++copy) call.add<int32_t>({count, width}, upto(1));
      for (int copy = 0; copy < 4; ++copy) call.add<int32_t>({count}, upto(50));
      call.set("sequence", call.upto(1));
      call.set("no_answer", 0);
      return call.run<rows::FindAnswers>();
  }
}

}  // namespace tfpp::testing
