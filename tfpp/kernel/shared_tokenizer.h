// Built tokenizers, shared by every kernel in the process: TensorFlow constructs kernels anew for
// each iterator.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "tokenizer.h"

namespace tfpp {

class SharedTokenizer {
 public:
  // Returns the tokenizer with this digest, building it from `stored` if it is not there.
  static std::shared_ptr<SharedTokenizer> get(std::string_view digest, std::string_view stored);
  // Frees its tables once no call uses them. A later call builds them again.
  static void forget(std::string_view digest);

  // Tokenizes with a workspace of its own, for as long as it lives.
  class Call {
   public:
    Call(SharedTokenizer& shared, Options options);
    ~Call();

    void encode(std::string_view text);
    const Workspace::Results& results() const { return workspace_->results; }

   private:
    SharedTokenizer& shared_;
    const Options options_;
    std::unique_ptr<Workspace> workspace_;
    size_t longest_text_ = 0;
  };

 private:
  std::mutex mutex_;
  std::unique_ptr<const Tokenizer> tokenizer_;
  std::condition_variable has_idle_;
  std::vector<std::unique_ptr<Workspace>> idle_;
  size_t workspace_count_ = 0;
};

}  // namespace tfpp
