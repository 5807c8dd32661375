// The whole way from text to ids. Knows nothing of TensorFlow.
//
// 1. Added tokens cut the text into stretches.
// 2. Normalizers rewrite it, skipping bytes that no rule can touch. BERT's are fused into one.
// 3. Splitters find words, on bit masks of 64 bytes or with a compiled pattern (regex/sweep.h). A
//    SentencePiece model sees a text as one word, which is cut wherever no piece can cross.
// 4. The word cache gives the ids of most words, several at a time (models/probe.h). It compares
//    whole keys, and holds only results of the model itself.
// 5. The model encodes the rest, many side by side, since its time goes into waiting for memory.
//
// Offsets are read off the sizes of the cached ids' pieces; a word with an unknown token is encoded
// again.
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
  bool parse_special = false;
  bool with_offsets = false;
  size_t limit = SIZE_MAX;  // tokens of each text

  // Only tests change the rest.
  size_t max_tokens = INT32_MAX;  // of a call; the ops that follow count them in 32 bits
  size_t bytes_per_thread = 1 << 20;
  bool takes_short_cuts = true;  // with offsets: the word cache and the fused normalizers
};

void check_token_count(size_t count, const Options& options);

// What a call works in. It belongs to one tokenizer, and to one thread at a time.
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
  int core = 0;             // that it last ran on
};

using Task = std::function<void(size_t number, Workspace&)>;
// Runs so many tasks, perhaps on several threads.
using Spread = std::function<void(size_t count, const Task&)>;

class Tokenizer {
 public:
  // Throws Error if `stored` is damaged or too new. Keeps no pointer into it.
  explicit Tokenizer(std::string_view stored) : Tokenizer(Fields(parse_stored(stored))) {}

  // Appends the tokens of one text to the workspace's results. With `spread`, other threads may
  // take some of its words.
  void encode(std::string_view text, const Options& options, Workspace& workspace,
              const Spread& spread = nullptr) const;

  // How much of a text is likely to give all the tokens that are wanted.
  size_t bytes_to_read(size_t size, const Options& options) const {
    constexpr size_t kBytesPerToken = 6;
    const bool stops_early = can_cut_at_spaces_ && options.limit < size;
    return stops_early ? std::min((options.limit + 2) * kBytesPerToken, size) : size;
  }

 private:
  class Pass;

  explicit Tokenizer(const Fields& fields);
  std::string normalized(std::string_view token) const;
  void fill_cache(Workspace& workspace) const;

  std::vector<std::unique_ptr<Normalizer>> normalizers_;
  std::unique_ptr<CharMap> fused_normalizers_;
  std::vector<std::unique_ptr<Splitter>> splitters_;
  std::unique_ptr<Model> model_;
  Words likely_words_;
  AddedTokens raw_tokens_, normalized_tokens_;
  Trimming trimming_;
  bool can_cut_at_spaces_, lacks_unknown_;
  bool needs_origins_ = false;
};

}  // namespace tfpp
