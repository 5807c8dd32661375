#include "shared_tokenizer.h"

#include <list>
#include <random>
#include <string>
#include <thread>

namespace tfpp {
namespace {

// These bound a process that is never told to forget, such as a tf.data service worker. It keeps
// this many tokenizers of any size, and more while their tables and word caches fit the budget.
constexpr size_t kAlwaysKept = 32, kBudgetBytes = size_t{2} << 30;
constexpr size_t kBuiltPerStoredByte = 4, kWordCacheBytes = 16 << 20;
// A workspace gives back the buffers that a larger text, or batch of tokens, made it grow.
constexpr size_t kKeptTextBytes = 1 << 18, kKeptTokens = 1 << 22;

struct Catalog {
  struct Entry {
    std::string digest;
    // So that a damaged or newer constant is not mistaken for a sound one of the same digest.
    std::string header;
    size_t size;
    std::shared_ptr<SharedTokenizer> tokenizer;
  };

  // Dropping the least recently used would rebuild every tokenizer that is used in turn, once
  // there is one too many. A random choice rebuilds a share that grows from nothing.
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

SharedTokenizer::Call::Call(SharedTokenizer& shared, Options options)
    : shared_(shared), options_(options) {
  // More calls at once than cores would only take turns, each with a colder cache.
  static const size_t max_workspaces = std::max(1u, std::thread::hardware_concurrency());
  std::unique_lock lock(shared.mutex_);
  if (shared.idle_.empty() && shared.workspace_count_ < max_workspaces) {
    shared.idle_.reserve(max_workspaces);  // so that the destructor cannot throw
    shared.idle_.push_back(std::make_unique<Workspace>());
    ++shared.workspace_count_;
  }
  shared.has_idle_.wait(lock, [&] { return !shared.idle_.empty(); });
  workspace_ = std::move(shared.idle_.back());
  shared.idle_.pop_back();
}

SharedTokenizer::Call::~Call() {
  Workspace::Results& results = workspace_->results;
  if (longest_text_ > kKeptTextBytes) workspace_->scratch = {};
  if (longest_text_ > kKeptTokens || results.ids.size() > kKeptTokens) results = {};
  results.ids.clear();
  results.offsets.clear();
  results.word_ids.clear();
  const std::lock_guard lock(shared_.mutex_);
  shared_.idle_.push_back(std::move(workspace_));
  shared_.has_idle_.notify_one();
}

void SharedTokenizer::Call::encode(std::string_view text) {
  longest_text_ = std::max(longest_text_, text.size());
  shared_.tokenizer_->encode(text, options_, *workspace_);
}

}  // namespace tfpp
