// The entry point for libFuzzer, for the ops on images.
#include "image_calls.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tfpp::testing;
  if (size > 0) run_image_op(uint8_t(data[0]) % kImageOps, {data + 1, size - 1});
  return 0;
}
