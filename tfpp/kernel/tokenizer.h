// Turns one text into token ids. It knows nothing of TensorFlow, batches or threads of its own.
// README.md lists the stages that a text goes through, and the folder that holds each.
//
// A Tokenizer never changes once it is built, so many threads can share one. All that does change
// (results, scratch buffers and the word cache) is in the Workspace that each caller brings.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "added_tokens.h"
#include "models/model.h"
#include "normalizers/char_map.h"
#include "offsets.h"
#include "splitters/splitter.h"

namespace tfpp {

constexpr size_t kMaxTextBytes = size_t{64} << 20;

struct Options {
  bool parse_special = false;  // whether text such as "[CLS]" becomes the special token
  bool with_offsets = false;
  size_t limit = SIZE_MAX;  // the most tokens that are wanted of each text

  // Only tests change the options below.
  size_t max_tokens = INT32_MAX;  // of a call; the ops that follow count them in 32 bits
  size_t bytes_per_thread = 1 << 20;
  bool uses_fast_paths = true;  // the fused normalizers, and the word cache for offsets
};

void check_token_count(size_t count, const Options& options);

// The memory that tokenizing needs. It belongs to one tokenizer, and is used by one thread at a
// time.
struct alignas(128) Workspace {
  struct Scratch {
    Buffer<char> repaired;
    Text text;
    Marks raw_marks, normalized_marks;
    NormalizerScratch normalizer;
    SplitterScratch splitter;
    std::vector<Words> stages;  // the input of each splitter, and the result of the last
    ModelScratch model;
  };

  Results results;
  Scratch scratch;
  WordCache cache;
  size_t bytes_seen = 0;
  size_t longest_text = 0;  // in this call
  int core = 0;             // the processor core that it last ran on
};

using Task = std::function<void(size_t number, Workspace&)>;
// Runs `count` tasks, perhaps on several threads.
using ParallelFor = std::function<void(size_t count, const Task&)>;

class Tokenizer {
 public:
  // Throws Error if `stored` is damaged or too new. Keeps no pointer into it.
  explicit Tokenizer(std::string_view stored) : Tokenizer(Fields(parse_stored(stored))) {}

  // Appends the tokens of one text to the workspace's results. With `parallel_for`, other threads
  // may take some of its words.
  void encode(std::string_view text, const Options& options, Workspace& workspace,
              const ParallelFor& parallel_for = nullptr) const;

  // How many bytes of a text are likely to be enough for `options.limit` tokens.
  size_t bytes_to_read(size_t size, const Options& options) const {
    constexpr size_t kBytesPerToken = 6;
    const bool stops_early = can_cut_at_spaces_ && options.limit < size;
    return stops_early ? std::min((options.limit + 2) * kBytesPerToken, size) : size;
  }

 private:
  class Pass;

  explicit Tokenizer(const Fields& fields);
  std::string normalize_token(std::string_view token) const;
  void fill_cache(Workspace& workspace) const;

  std::vector<std::unique_ptr<Normalizer>> normalizers_;
  std::unique_ptr<CharMap> fused_normalizers_;
  std::vector<std::unique_ptr<Splitter>> splitters_;
  std::unique_ptr<Model> model_;
  Words vocabulary_words_;
  AddedTokens raw_tokens_, normalized_tokens_;
  Trimming trimming_;
  bool can_cut_at_spaces_, lacks_unknown_;
  bool needs_origins_ = false;
};

}  // namespace tfpp
