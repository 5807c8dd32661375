// One batch of texts on its way through a shared tokenizer.
#pragma once

#include "shared_tokenizer.h"

namespace tfpp {

// TensorFlow's C API does not lend its thread pools. So a large call starts threads of its own, one
// for each workspace that no other call is using, and they end with it. They share out the texts,
// or the words of one long text. That text is still normalized and split on one thread, and a
// SentencePiece unigram model encodes it on one, for the running sum.
class Call {
 public:
  Call(SharedTokenizer& shared, Options options);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // Writes one more row split than there are texts. Call it once.
  void encode(const std::vector<std::string_view>& texts, int64_t* row_splits);
  // The last two are written only with offsets.
  void copy_results(int32_t* ids, Span* offsets, int32_t* word_ids) const;

 private:
  // Some texts, and where their tokens are.
  struct Part {
    size_t first_text, end_text;
    const Results* results = nullptr;
    size_t begin = 0, end = 0;
  };

  void spread(size_t task_count, size_t most_threads, const Task& task);

  SharedTokenizer& shared_;
  const Options options_;
  std::vector<std::unique_ptr<Workspace>> workspaces_;
  std::vector<Part> parts_;
};

}  // namespace tfpp
