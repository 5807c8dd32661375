#include "shared_tokenizer.h"

#include <sched.h>

#include <atomic>
#include <list>
#include <random>
#include <string>
#include <thread>

namespace tfpp {
namespace {

// These limit the memory of a process in which nothing calls `forget`, such as a tf.data service
// worker. It keeps this many tokenizers of any size, and more while their tables and word caches
// fit the budget.
constexpr size_t kAlwaysKept = 32, kBudgetBytes = size_t{2} << 30;
constexpr size_t kBuiltPerStoredByte = 4, kWordCacheBytes = 48 << 20;
// After a larger text or batch than this, a workspace frees the buffers that grew for it.
constexpr size_t kKeptTextBytes = 1 << 18, kKeptTokens = 1 << 22;

std::atomic<size_t> usable_cores = std::max(1u, std::thread::hardware_concurrency());

int current_core() {
#ifdef __linux__
  return sched_getcpu();
#else
  return 0;
#endif
}

struct Catalog {
  struct Entry {
    std::string digest;
    // So that a damaged or newer constant is not mistaken for a sound one of the same digest.
    std::string header;
    size_t size;
    std::shared_ptr<SharedTokenizer> tokenizer;
  };

  // Drops tokenizers at random. With one tokenizer too many in a cycle, dropping the least recently
  // used would rebuild every one of them, where a random choice rebuilds only a few.
  void make_room() {
    while (entries.size() > kAlwaysKept && bytes() > kBudgetBytes) {
      entries.erase(std::next(entries.begin(), 1 + random() % (entries.size() - 1)));
    }
  }

  size_t bytes() const {
    size_t total = 0;
    for (const Entry& entry : entries) total += entry.size * kBuiltPerStoredByte + kWordCacheBytes;
    return total;
  }

  std::mutex mutex;
  std::list<Entry> entries;  // the most recently used first
  std::minstd_rand random;
};

Catalog& catalog() {
  // Never destroyed, since TensorFlow's threads may still run while the process exits.
  static auto* const instance = new Catalog;
  return *instance;
}

std::shared_ptr<SharedTokenizer> find_or_add(std::string_view digest, std::string_view stored) {
  const std::string_view header = stored.substr(0, kStoredHeaderSize);
  const std::lock_guard lock(catalog().mutex);
  auto& entries = catalog().entries;
  const auto found = std::find_if(entries.begin(), entries.end(), [&](const auto& entry) {
    return entry.digest == digest && entry.header == header && entry.size == stored.size();
  });
  if (found != entries.end()) {
    entries.splice(entries.begin(), entries, found);
  } else {
    entries.push_front({std::string(digest), std::string(header), stored.size(),
                        std::make_shared<SharedTokenizer>()});
    catalog().make_room();
  }
  return entries.front().tokenizer;
}

}  // namespace

std::shared_ptr<SharedTokenizer> SharedTokenizer::get(std::string_view digest,
                                                      std::string_view stored) {
  auto shared = find_or_add(digest, stored);
  const std::lock_guard lock(shared->mutex_);
  if (!shared->tokenizer_) shared->tokenizer_ = std::make_unique<Tokenizer>(stored);
  return shared;
}

void SharedTokenizer::forget(std::string_view digest) {
  const std::lock_guard lock(catalog().mutex);
  catalog().entries.remove_if([&](const auto& entry) { return entry.digest == digest; });
}

void SharedTokenizer::set_cores(size_t count) { usable_cores = count; }

std::unique_ptr<Workspace> SharedTokenizer::acquire_workspace(bool waits) {
  // More calls at once than cores would only take turns, each with a colder cache.
  const size_t max_workspaces = usable_cores;
  std::unique_lock lock(mutex_);
  if (idle_.empty() && workspace_count_ < max_workspaces) {
    idle_.reserve(max_workspaces);  // so that releasing cannot throw
    idle_.push_back(std::make_unique<Workspace>());
    ++workspace_count_;
  }
  if (idle_.empty() && !waits) return nullptr;
  has_idle_.wait(lock, [&] { return !idle_.empty(); });
  // The one that last ran on this core may still be in that core's caches.
  const auto ran_here = [core = current_core()](const auto& idle) { return idle->core == core; };
  std::swap(*std::find_if(idle_.begin(), idle_.end() - 1, ran_here), idle_.back());
  auto workspace = std::move(idle_.back());
  idle_.pop_back();
  return workspace;
}

void SharedTokenizer::release_workspace(std::unique_ptr<Workspace> workspace) noexcept {
  Results& results = workspace->results;
  const size_t longest_text = std::exchange(workspace->longest_text, 0);
  if (longest_text > kKeptTextBytes) workspace->scratch = {};
  if (longest_text > kKeptTokens || results.ids.size() > kKeptTokens) results = {};
  results.ids.clear();
  results.offsets.clear();
  results.word_ids.clear();
  workspace->core = current_core();
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(workspace));
  has_idle_.notify_one();
}

}  // namespace tfpp
