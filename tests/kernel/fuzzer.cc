// The entry point for libFuzzer. TFPP_TOKENIZERS names a folder of stored tokenizers.
#include "one_input.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const auto tokenizers = tfpp::testing::read_folder(std::getenv("TFPP_TOKENIZERS"));
  tfpp::testing::run_input(tokenizers, {data, size});
  return 0;
}
