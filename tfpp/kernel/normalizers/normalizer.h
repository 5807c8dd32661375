// The interface of a normalizer, which rewrites a text before it is split into words, and a helper
// for making such edits.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "base/byte_marks.h"
#include "base/stored.h"
#include "base/text.h"

namespace tfpp {

struct NormalizerScratch {
  Text spare;
  Marks marks, spaces;
  Buffer<uint64_t> visits;
  int32_t first_char = 0;  // where this section starts in the original text
};

class Normalizer {
 public:
  virtual ~Normalizer() = default;
  virtual void apply(Text& text, NormalizerScratch& scratch) const = 0;
  // Whether a text may be cut at a space between letters, to stop early. Python decides that in the
  // stored flag, but cannot see whether a charsmap has a rule that spans such a space.
  virtual bool allows_cutting() const { return true; }
};

// Each takes the fields of the class of the same name in tokenizers/description/steps.py.
std::unique_ptr<Normalizer> make_map_chars(const Fields& fields);
std::unique_ptr<Normalizer> make_normal_form(const Fields& fields);
std::unique_ptr<Normalizer> make_replace_text(const Fields& fields);
std::unique_ptr<Normalizer> make_replace_runs(const Fields& fields);
std::unique_ptr<Normalizer> make_replace_regex(const Fields& fields);
std::unique_ptr<Normalizer> make_strip(const Fields& fields);
std::unique_ptr<Normalizer> make_prepend(const Fields& fields);
std::unique_ptr<Normalizer> make_grapheme_charsmap(const Fields& fields);
std::unique_ptr<Normalizer> make_sentencepiece_normalizer(const Fields& fields);
std::unique_ptr<Normalizer> make_moses(const Fields& fields);

// Puts `marker`, of up to 4 bytes, in place of each space.
inline void mark_spaces(Text& text, std::string_view marker, NormalizerScratch& scratch) {
  static const ByteSet space = ByteSet::of(" ");
  scratch.marks.mark_padded(text.view(), space);
  scratch.spare.reset(text.has_origins);
  scratch.spare.copy_marking(text, 0, text.size(), scratch.marks, marker);
  std::swap(text, scratch.spare);
}

// Replaces parts of a text from left to right, and copies nothing if there are none.
class Rewriter {
 public:
  Rewriter(Text& text, Text& spare) : text_(text), result_(spare) { spare.reset(text.has_origins); }

  // Drops the bytes from `begin` to `end`, and returns where to emit what replaces them.
  Text& replace(size_t begin, size_t end) {
    result_.copy(text_, copied_, begin);
    copied_ = end;
    has_changed_ = true;
    return result_;
  }

  void finish() {
    if (!has_changed_) return;
    result_.copy(text_, copied_, text_.size());
    std::swap(text_, result_);
  }

 private:
  Text& text_;
  Text& result_;
  size_t copied_ = 0;
  bool has_changed_ = false;
};

}  // namespace tfpp
