// The words that splitters cut a text into, each as a range of its bytes.
#pragma once

#include "base/byte_marks.h"
#include "base/text.h"

namespace tfpp {

// A range of bytes in a text. A word is never empty.
struct Word {
  uint32_t begin, end;
};

struct Words {
  std::string_view view(Word word) const {
    return {text->bytes.data() + word.begin, word.end - word.begin};
  }
  // The text from the start of the first word to the end of the last. The list must not be empty.
  std::string_view extent() const { return view({list[0].begin, list.back().end}); }
  // Whether any of that text is in no word.
  bool has_gaps() const {
    uint32_t covered = 0;
    for (const Word word : list) covered += word.end - word.begin;
    return covered != extent().size();
  }
  void add(size_t begin, size_t end) {
    if (begin < end) list.push({static_cast<uint32_t>(begin), static_cast<uint32_t>(end)});
  }
  // Adds the words that follow each other from `start` on. Each ends at a mark, counted from there.
  void add_up_to_marks(uint32_t start, const Marks& ends);
  // Cuts the words further at `ends`, which are marks on `extent()`, and returns `parts`. If there
  // are gaps between the words, it returns them uncut.
  const Words& cut(Marks& ends, Words& parts) const {
    const uint32_t start = list[0].begin;
    if (has_gaps()) return *this;
    for (const Word word : list) ends.set(word.end - start);
    parts.text = text;
    parts.list.clear();
    parts.add_up_to_marks(start, ends);
    return parts;
  }
  // Starts a new text for these words, for a splitter that also changes the text.
  Text& rewrite() {
    rewritten.reset(text->has_origins);
    text = &rewritten;
    return rewritten;
  }

  const Text* text = nullptr;
  Buffer<Word> list;
  Text rewritten;
};

}  // namespace tfpp
