#include "call.h"

#include <atomic>
#include <numeric>
#include <thread>

namespace tfpp {
namespace {

constexpr size_t kMaxThreads = 16, kPartsPerThread = 4;

}  // namespace

Call::Call(SharedTokenizer& shared, Options options) : shared_(shared), options_(options) {
  workspaces_.reserve(kMaxThreads);  // so that no workspace is lost to an exception
  workspaces_.push_back(shared.acquire_workspace(true));
}

Call::~Call() {
  for (auto& workspace : workspaces_) shared_.release_workspace(std::move(workspace));
}

void Call::encode(const std::vector<std::string_view>& texts, int64_t* row_splits) {
  const Tokenizer& tokenizer = shared_.tokenizer();
  size_t total = 0, longest = 0;
  for (const std::string_view text : texts) {
    const size_t work = tokenizer.bytes_to_read(text.size(), options_);
    total += work;
    longest = std::max(longest, work);
  }
  // Threads share out the texts, or the words of a text that is most of the batch.
  const size_t threads = std::min(total / options_.bytes_per_thread, kMaxThreads);
  const bool shares_texts = threads > 1 && longest <= total / 2;
  ParallelFor parallel_for_words;
  if (threads > 1 && !shares_texts) {
    parallel_for_words = [&](size_t count, const Task& task) {
      parallel_for(count, threads, task);
    };
  }
  size_t first = 0;
  for (size_t index = 0, work = 0; shares_texts && index < texts.size(); ++index) {
    work += tokenizer.bytes_to_read(texts[index].size(), options_);
    if (work * kPartsPerThread < options_.bytes_per_thread) continue;
    parts_.push_back({std::exchange(first, index + 1), index + 1});
    work = 0;
  }
  parts_.push_back({first, texts.size()});

  std::atomic<size_t> token_count = 0;
  parallel_for(parts_.size(), threads, [&](size_t number, Workspace& workspace) {
    Part& part = parts_[number];
    const Buffer<int32_t>& ids = workspace.results.ids;
    part.results = &workspace.results;
    part.begin = ids.size();
    for (size_t index = part.first_text; index < part.end_text; ++index) {
      const size_t start = ids.size();
      tokenizer.encode(texts[index], options_, workspace, parallel_for_words);
      row_splits[index + 1] = ids.size() - start;
    }
    part.end = ids.size();
    check_token_count(token_count += part.end - part.begin, options_);
  });
  row_splits[0] = 0;
  std::partial_sum(row_splits, row_splits + texts.size() + 1, row_splits);
}

void Call::copy_results(int32_t* ids, Span* offsets, int32_t* word_ids) const {
  for (const Part& part : parts_) {
    const auto copy = [&](const auto& values, auto*& target) {
      target = std::copy(values.begin() + part.begin, values.begin() + part.end, target);
    };
    copy(part.results->ids, ids);
    if (!options_.with_offsets) continue;
    copy(part.results->offsets, offsets);
    copy(part.results->word_ids, word_ids);
  }
}

void Call::parallel_for(size_t task_count, size_t max_threads, const Task& task) {
  if (task_count == 1) return task(0, *workspaces_[0]);
  const size_t wanted = std::min(task_count, max_threads);
  while (workspaces_.size() < wanted) {
    auto workspace = shared_.acquire_workspace(false);
    if (!workspace) break;
    workspaces_.push_back(std::move(workspace));
  }
  std::atomic<size_t> next = 0;
  std::exception_ptr errors[kMaxThreads];
  const auto work = [&](size_t worker) {
    try {
      for (size_t number; (number = next++) < task_count;) task(number, *workspaces_[worker]);
    } catch (...) {
      errors[worker] = std::current_exception();
      next = task_count;
    }
  };
  std::thread threads[kMaxThreads];
  try {
    for (size_t worker = 1; worker < std::min(wanted, workspaces_.size()); ++worker) {
      threads[worker] = std::thread(work, worker);
    }
  } catch (const std::exception&) {
    // If a thread cannot be started, the others do its work.
  }
  work(0);
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace tfpp
