// The whole way from text to ids. Knows nothing of TensorFlow.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "added_tokens.h"
#include "models/model.h"
#include "normalizers/char_map.h"
#include "splitters/splitter.h"

namespace tfpp {

constexpr size_t kMaxTextBytes = size_t{64} << 20;

struct Options {
  bool parse_special = false;
  bool with_offsets = false;
  size_t limit = SIZE_MAX;  // tokens of each text
};

// What a call works in. It belongs to one tokenizer, and to one thread at a time.
struct Workspace {
  // The tokens of the texts so far; the last two only with offsets.
  struct Results {
    Buffer<int32_t> ids;
    Buffer<Span> offsets;
    Buffer<int32_t> word_ids;
  };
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
};

class Tokenizer {
 public:
  // Throws Error if `stored` is damaged or too new. Keeps no pointer into it.
  explicit Tokenizer(std::string_view stored) : Tokenizer(Fields(parse_stored(stored))) {}

  // Appends the tokens of one text to the workspace's results.
  void encode(std::string_view text, const Options& options, Workspace& workspace) const;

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
  bool trims_offsets_, trim_keeps_first_space_, can_cut_at_spaces_, lacks_unknown_;
  std::string_view space_ = " ";  // as the model sees it
  bool needs_origins_ = false;
};

}  // namespace tfpp
