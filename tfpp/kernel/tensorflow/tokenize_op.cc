// The op TfppTokenize. Exports store its signature, so a new attribute needs a default.
//
// The vocabulary is a constant input, with its SHA-256 as an attribute, because a large attribute
// is copied on each eager call.
#include "call.h"
#include "tensorflow/op.h"

namespace tfpp {
namespace {

class TokenizeKernel {
 public:
  explicit TokenizeKernel(const Attributes& attributes)
      : digest_(attributes.text("digest")),
        options_{attributes.flag("parse_special"), attributes.flag("with_offsets")} {
    if (const int64_t limit = attributes.integer("limit"); limit >= 0) options_.limit = limit;
  }

  void compute(const OpCall& op) const {
    const auto texts = op.texts(0);
    const auto stored = op.input<char>(1);
    const auto tokenizer = SharedTokenizer::get(digest_, {stored.data(), stored.size()});
    int64_t* const row_splits = op.output<int64_t>(1, {static_cast<int64_t>(texts.size()) + 1});
    Call call(*tokenizer, options_);
    call.encode(texts, row_splits);
    const int64_t count = row_splits[texts.size()], tracked = options_.with_offsets ? count : 0;
    call.copy_results(op.output<int32_t>(0, {count}),
                      reinterpret_cast<Span*>(op.output<int32_t>(2, {tracked, 2})),
                      op.output<int32_t>(3, {tracked}));
  }

 private:
  std::string digest_;
  Options options_;
};

const Registration<TokenizeKernel> tokenize_registration(
    "TfppTokenize", {"texts: string", "tokenizer: uint8"},
    {"ids: int32", "row_splits: int64", "offsets: int32", "word_ids: int32"},
    {"digest: string", "parse_special: bool = false", "limit: int = -1",
     "with_offsets: bool = false"});

}  // namespace
}  // namespace tfpp

// Python calls this when it drops the last reference to a tokenizer.
extern "C" __attribute__((visibility("default"))) void tfpp_forget(const char* digest) {
  tfpp::SharedTokenizer::forget(digest);
}

// Python calls this when it loads the library, with a count that respects a container's CPU quota.
extern "C" __attribute__((visibility("default"))) void tfpp_set_cores(int count) {
  tfpp::SharedTokenizer::set_cores(count);
}
