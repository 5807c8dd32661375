// The interface of a splitter (a "pre-tokenizer" in Hugging Face), which cuts text into words. The
// model then encodes each word on its own.
#pragma once

#include <memory>

#include "base/stored.h"
#include "base/words.h"
#include "regex/sweep.h"

namespace tfpp {

struct SplitterScratch {
  Marks marks[5];
  Sweep::Scratch sweep;
  Buffer<uint64_t> visits;
  bool starts_text = false;  // nothing in the original text comes before these words' text
};

class Splitter {
 public:
  virtual ~Splitter() = default;
  // `result` arrives with the text of `words` and an empty list.
  virtual void split(const Words& words, Words& result, SplitterScratch& scratch) const = 0;
  // False if its cuts change no id and make no new word; they only help the cache.
  virtual bool counts_words() const { return true; }
  // Whether it must know if a normalizer removed the start of the text.
  virtual bool needs_origins() const { return false; }
  virtual bool spells_bytes() const { return false; }
};

// Each takes the fields of the class of the same name in tokenizers/description/steps.py.
std::unique_ptr<Splitter> make_split_chars(const Fields& fields);
std::unique_ptr<Splitter> make_split_pattern(const Fields& fields);
std::unique_ptr<Splitter> make_split_regex(const Fields& fields);
std::unique_ptr<Splitter> make_spell_bytes(const Fields& fields);
std::unique_ptr<Splitter> make_prefix_space(const Fields& fields);
std::unique_ptr<Splitter> make_metaspace(const Fields& fields);
std::unique_ptr<Splitter> make_split_before_marker(const Fields& fields);

}  // namespace tfpp
