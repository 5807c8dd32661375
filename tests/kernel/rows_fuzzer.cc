// The entry point for libFuzzer, for the ops on rows.
#include "row_calls.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tfpp::testing;
  if (size > 0) run_row_op(uint8_t(data[0]) % kRowOps, {data + 1, size - 1});
  return 0;
}
