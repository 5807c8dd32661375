// Runs an op on images, whole, on arguments made from any bytes. It may refuse them, and else must
// write every byte of its outputs, and the same bytes with and without vector code.
#pragma once

#include "images/bitmaps.h"
#include "images/patches.h"
#include "images/randaug.h"
#include "images/resample.h"
#include "images/resize.h"
#include "images/sizes.h"
#include "row_calls.h"

namespace tfpp::testing {

// FakeCall runs an op twice and compares the results, so each run switches the vector code.
template <typename Kernel>
struct BothWays : Kernel {
  using Kernel::Kernel;

  void compute(const FakeCall& call) const {
    static const bool is_supported = images::has_avx2;
    images::has_avx2 = is_supported && !images::has_avx2;
    Kernel::compute(call);
  }
};

// The first two take the bytes as a file.
constexpr int kFileOps = 2, kImageOps = 7;

// Gives an op one file, in a block of its exact size.
struct FileCall : FakeCall {
  explicit FileCall(std::string_view file) : FakeCall({}) { add_text(std::string(file)); }
};

// Returns whether the op took the arguments.
inline bool run_image_op(int op, std::string_view bytes) {
  if (op == 0) return FileCall(bytes).run<images::ReadHeaders>();
  if (op == 1) return FileCall(bytes).run<images::DecodeBitmap>();

  FakeCall call(bytes);
  const auto side = [&] { return 1 + call.upto(call.upto(1) ? 5 : 70); };
  const auto add_numbers = [&](std::vector<int64_t> numbers) {
    call.add<int32_t>({int64_t(numbers.size())},
                      [&](size_t index) { return numbers[index % numbers.size()]; });
  };
  const auto add_image = [&](int64_t height, int64_t width) {
    uint32_t state = call.upto(0xFFFF);
    const int mask = call.upto(3) ? 255 : call.upto(255);
    call.add<uint8_t>({height, width, 3},
                      [&](size_t) { return (state = state * 1664525 + 1013904223) >> 24 & mask; });
  };
  if (op == 2 || op == 3) {
    add_image(side(), side());
    const int64_t height = side(), width = side();
    add_numbers({height, width});
    add_numbers({height - call.upto(height - 1) / 2, width - call.upto(width - 1) / 2});
    call.set("filter", call.upto(images::kFilters - 1));
    call.set("pillow", 12 + call.upto(1));
    call.set("by_area", call.upto(1));
    return op == 2 ? call.run<BothWays<images::Resample>>() : call.run<BothWays<images::Resize>>();
  }
  if (op == 4) {
    const int64_t height = 1 + call.upto(4), width = 1 + call.upto(4), merge = 1 + call.upto(2);
    add_image(height * merge * (1 + call.upto(2)), width * merge * (1 + call.upto(2)));
    call.add<float>({256, 3}, [](size_t index) { return index; });
    add_numbers({height, width});
    const int64_t frames = call.upto(2);
    call.set("merge", merge);
    call.set("frames", std::max<int64_t>(frames, 1));
    call.set("channels_first", frames > 0);
    return call.run<images::Patches>();
  }
  if (op == 5) {
    const int64_t rule = call.upto(images::NewSizes::kRules - 1);
    call.add<int32_t>({call.upto(3), 2}, [&](size_t) { return 1 + call.upto(4000); });
    std::vector<int64_t> numbers(std::max<int64_t>(rule - 1, 1));
    for (int64_t& number : numbers) number = 1 + call.upto(call.upto(1) ? 30 : 0xFFFF);
    add_numbers(numbers);
    call.set("rule", rule);
    return call.run<images::NewSizes>();
  }
  add_image(side(), side());
  call.add<int32_t>({call.upto(3), 4}, [&](size_t index) {
    return call.upto(index % 4 == 0 ? 15 : index % 4 == 1 ? 1 : 70);
  });
  for (const char* name : {"factor", "shear", "cos", "sin"}) call.set(name, call.upto(40) - 10);
  for (const char* name : {"shift", "threshold", "kept_bits", "reach", "addend"}) {
    call.set(name, call.upto(255));
  }
  return call.run<BothWays<images::RandAugment>>();
}

}  // namespace tfpp::testing
