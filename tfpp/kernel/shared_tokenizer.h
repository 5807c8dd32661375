// Keeps the built tokenizers of the process, each with a pool of workspaces.
//
// TensorFlow constructs an op's kernel anew for each iterator, and building a tokenizer is slow, so
// all kernels share the tokenizers here. A call takes locks only as it starts and ends, to acquire
// a workspace and to release it.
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
  // Sets how many cores the process may use. The default is all of the machine's.
  static void set_cores(size_t count);

  const Tokenizer& tokenizer() const { return *tokenizer_; }

  // There is at most one workspace for each core. Without `waits`, this is null if all are taken.
  std::unique_ptr<Workspace> acquire_workspace(bool waits);
  void release_workspace(std::unique_ptr<Workspace> workspace) noexcept;

 private:
  std::mutex mutex_;
  std::unique_ptr<const Tokenizer> tokenizer_;
  std::condition_variable has_idle_;
  std::vector<std::unique_ptr<Workspace>> idle_;
  size_t workspace_count_ = 0;
};

}  // namespace tfpp
