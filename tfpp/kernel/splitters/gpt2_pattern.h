// GPT-2's split pattern, written by hand as operations on bit masks, which is faster than running
// it as a regular expression.
#pragma once

#include "splitters/pattern_classes.h"
#include "splitters/splitter.h"

namespace tfpp {

// A word starts where the class of character changes, except after a plain space, and at the last
// character of a run of whitespace. Contractions such as 's are then corrected one by one.
class Gpt2Pattern : public Splitter, PatternClasses {
 public:
  explicit Gpt2Pattern(const Fields& fields)
      : PatternClasses(fields),
        ascii_letters_(table.lead_bytes(kLetter).within(0, 0x7F)),
        ascii_numbers_(table.lead_bytes(kNumber).within(0, 0x7F)),
        ascii_spaces_(table.lead_bytes(kSpace).within(0, 0x7F)) {
    exceptions_.add('\'');
  }

  void split(const Words& words, Words& result, SplitterScratch& scratch) const override {
    for (const Word word : words.list) {
      result.add_up_to_marks(word.begin, find_starts(words.view(word), scratch));
    }
  }

 private:
  // Marks where each word but the first starts, and the end of the text.
  const Marks& find_starts(std::string_view text, SplitterScratch& scratch) const {
    auto& [letters, numbers, spaces, blanks, exceptions] = scratch.marks;
    letters.mark_padded(text, ascii_letters_);
    numbers.mark_padded(text, ascii_numbers_);
    spaces.mark_padded(text, ascii_spaces_);
    blanks.mark_padded(text, blank_);
    exceptions.mark_padded(text, exceptions_);
    classify_wide(text, exceptions, letters, numbers, spaces);

    Marks& starts = blanks;
    MaskShifter previous_letter, previous_number, previous_space, previous_blank;
    for (size_t index = 0; index < starts.blocks(); ++index) {
      const uint64_t letter = letters.block(index), number = numbers.block(index);
      const uint64_t space = spaces.block(index);
      const uint64_t changes = (letter ^ previous_letter(letter)) |
                               (number ^ previous_number(number)) | (space ^ previous_space(space));
      const uint64_t next_block = index + 1 < starts.blocks() ? spaces.block(index + 1) : 0;
      const uint64_t last_space = space & ~(space >> 1 | next_block << 63);
      // Whitespace that ends the text stays whole.
      const uint64_t before_end =
          index * 64 < text.size() ? bits_within(text.size() - 1, index) : 0;
      const uint64_t follows_blank = previous_blank(blanks.block(index));
      starts.block(index) = (changes & ~follows_blank) | (last_space & before_end);
    }
    starts.set(0);
    fix_exceptions(text, exceptions, spaces, starts);
    starts.clear(0);
    starts.set(text.size());
    return starts;
  }

  // Leaves in `exceptions` only apostrophes, and spaces of several bytes.
  void classify_wide(std::string_view text, Marks& exceptions, Marks& letters, Marks& numbers,
                     Marks& spaces) const {
    exceptions.for_each([&](size_t at) {
      if (text[at] == '\'') return;
      const Char found = char_at(text, at);
      const uint8_t classes = table[found.code];
      if (classes & kSpace) return spaces.set(at, found.size);
      if (classes) (classes & kLetter ? letters : numbers).set(at, found.size);
      exceptions.clear(at);
    });
  }

  static void fix_exceptions(std::string_view text, const Marks& exceptions, const Marks& spaces,
                             Marks& starts) {
    exceptions.for_each([&](size_t at) {
      if (spaces.has(at)) {
        // The mark for the last of a run landed on the character's last byte.
        const size_t last = at + char_at(text, at).size - 1;
        if (!starts.has(last)) return;
        starts.clear(last);
        starts.set(at);
      } else if (const size_t size = starts.has(at) ? contraction_size(text, at, false) : 0) {
        starts.clear(at + 1);
        starts.set(at + size);
      }
    });
  }

  ByteSet ascii_letters_, ascii_numbers_, ascii_spaces_;
  ByteSet blank_ = ByteSet::of(" ");
  ByteSet exceptions_ = ByteSet::between(0xC2, 0xF4);
};

}  // namespace tfpp
