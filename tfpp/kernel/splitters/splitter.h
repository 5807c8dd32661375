#pragma once

#include <memory>

#include "base/byte_marks.h"
#include "base/stored.h"
#include "base/text.h"
#include "regex/sweep.h"

namespace tfpp {

// Bytes of a text. A word is never empty.
struct Word {
  uint32_t begin, end;
};

struct Words {
  std::string_view view(Word word) const {
    return {text->bytes.data() + word.begin, word.end - word.begin};
  }
  // The text from the first word to the last, of which there must be one.
  std::string_view stretch() const { return view({list[0].begin, list.back().end}); }
  void add(size_t begin, size_t end) {
    if (begin < end) list.push({static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
  }
  // Adds the words that follow each other from `start` on. Each ends at a mark, counted from there.
  void add_up_to_marks(uint32_t start, const Marks& ends) {
    uint32_t begin = start;
    for (size_t index = 0; index < ends.blocks(); ++index, start += 64) {
      Word* next = list.room(64);
      for (uint64_t bits = ends.block(index); bits; bits &= bits - 1) {
        const uint32_t end = start + __builtin_ctzll(bits);
        *next++ = {std::exchange(begin, end), end};
      }
      list.set_end(next);
    }
  }
  // Returns these words cut at marks on their stretch, or uncut if there are gaps between them.
  const Words& cut(Marks& ends, Words& parts) const {
    const uint32_t start = list[0].begin;
    size_t covered = 0;
    for (const Word word : list) {
      ends.set(word.end - start);
      covered += word.end - word.begin;
    }
    if (covered != stretch().size()) return *this;
    parts.text = text;
    parts.list.clear();
    parts.add_up_to_marks(start, ends);
    return parts;
  }
  // For a splitter that changes the text as well.
  Text& rewrite() {
    rewritten.reset(text->tracks);
    text = &rewritten;
    return rewritten;
  }

  const Text* text = nullptr;
  Buffer<Word> list;
  Text rewritten;
};

struct SplitterScratch {
  Marks marks[5];
  Sweep::Scratch sweep;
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

// Each takes the fields of the class of the same name in tokenizers/steps.py.
std::unique_ptr<Splitter> make_split_chars(const Fields& fields);
std::unique_ptr<Splitter> make_split_pattern(const Fields& fields);
std::unique_ptr<Splitter> make_split_regex(const Fields& fields);
std::unique_ptr<Splitter> make_spell_bytes(const Fields& fields);
std::unique_ptr<Splitter> make_prefix_space(const Fields& fields);
std::unique_ptr<Splitter> make_metaspace(const Fields& fields);
std::unique_ptr<Splitter> make_split_before_marker(const Fields& fields);

}  // namespace tfpp
