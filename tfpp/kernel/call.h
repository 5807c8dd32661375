// One call of the tokenize op: it tokenizes a batch of texts, on several threads if it is large.
#pragma once

#include "shared_tokenizer.h"

namespace tfpp {

// TensorFlow's C API gives no access to its thread pools. So a large call starts threads of its
// own, one for each workspace that no other call is using, and they end with the call. The threads
// divide the texts among them, or the words of one long text. That text is still normalized and
// split on one thread. A SentencePiece unigram model also encodes it on one, since each word
// depends on the sum of the scores before it.
class Call {
 public:
  Call(SharedTokenizer& shared, Options options);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  // Tokenizes the texts, and writes `texts.size() + 1` row splits. Call it only once.
  void encode(const std::vector<std::string_view>& texts, int64_t* row_splits);
  // `offsets` and `word_ids` are written only if the options ask for offsets.
  void copy_results(int32_t* ids, Span* offsets, int32_t* word_ids) const;

 private:
  // Consecutive texts that one thread takes, and where it put their tokens.
  struct Part {
    size_t first_text, end_text;
    const Results* results = nullptr;
    size_t begin = 0, end = 0;
  };

  void parallel_for(size_t task_count, size_t max_threads, const Task& task);

  SharedTokenizer& shared_;
  const Options options_;
  std::vector<std::unique_ptr<Workspace>> workspaces_;
  std::vector<Part> parts_;
};

}  // namespace tfpp
