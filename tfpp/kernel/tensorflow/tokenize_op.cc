// The op TfppTokenize.
#include "shared_tokenizer.h"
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
    const auto texts = op.input<c_api::TString>(0);
    const auto stored = op.input<char>(1);
    const auto tokenizer = SharedTokenizer::get(digest_, {stored.data(), stored.size()});
    SharedTokenizer::Call call(*tokenizer, options_);
    const Workspace::Results& results = call.results();
    int64_t* const row_splits = op.output<int64_t>(1, {static_cast<int64_t>(texts.size()) + 1});
    row_splits[0] = 0;
    for (size_t index = 0; index < texts.size(); ++index) {
      call.encode(view_of(texts[index]));
      row_splits[index + 1] = results.ids.size();
    }
    const int64_t count = results.ids.size(), tracked = results.offsets.size();
    copy(results.ids, op.output<int32_t>(0, {count}));
    copy(results.offsets, op.output<int32_t>(2, {tracked, 2}));
    copy(results.word_ids, op.output<int32_t>(3, {tracked}));
  }

 private:
  template <typename T>
  static void copy(const Buffer<T>& values, void* target) {
    if (!values.empty()) std::memcpy(target, values.data(), values.size() * sizeof(T));
  }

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
