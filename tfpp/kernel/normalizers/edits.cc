// Replacing, stripping and prepending. A replacement takes the origin of the last byte it replaces.
#include "base/char_table.h"
#include "normalizers/normalizer.h"
#include "regex/automaton.h"

namespace tfpp {
namespace {

class ReplaceText : public Normalizer {
 public:
  explicit ReplaceText(const Fields& fields)
      : old_(fields.text("old")), new_(fields.text("new")), lead_(ByteSet::of(old_.substr(0, 1))) {}

  void apply(Text& text, NormalizerScratch& scratch) const override {
    if (old_ == " " && new_.size() <= 4) return mark_spaces(text, new_, scratch);
    scratch.marks.mark_padded(text.view(), lead_);
    Rewriter rewriter(text, scratch.spare);
    size_t done = 0;
    scratch.marks.for_each([&](size_t at) {
      if (at < done || !has_at(text.view(), at, old_)) return;
      done = at + old_.size();
      rewriter.replace(at, done).emit(new_, text.origin(done - 1));
    });
    rewriter.finish();
  }

 private:
  std::string old_, new_;
  ByteSet lead_;
};

class ReplaceRuns : public Normalizer {
 public:
  explicit ReplaceRuns(const Fields& fields)
      : chars_(char_set(fields.ranges("chars"))),
        leads_(chars_.lead_bytes()),
        min_length_(fields.integer("min_length", 1, INT32_MAX)),
        new_(fields.text("new")) {}

  void apply(Text& text, NormalizerScratch& scratch) const override {
    const std::string_view source = text.view();
    scratch.marks.mark_padded(source, leads_);
    Rewriter rewriter(text, scratch.spare);
    size_t done = 0;
    scratch.marks.for_each([&](size_t at) {
      if (at < done) return;
      done = skip_forward(source, at, chars_);
      const std::string_view run = source.substr(at, done - at);
      if (run.size() < min_length_ || (run.size() == 1 && new_.size() == 1 && run[0] == new_[0])) {
        return;
      }
      if (count_chars(run) >= min_length_) {
        rewriter.replace(at, done).emit(new_, text.origin(done - 1));
      }
    });
    rewriter.finish();
  }

 private:
  CharTable<uint8_t> chars_;
  ByteSet leads_;
  size_t min_length_;
  std::string new_;
};

class ReplaceRegex : public Normalizer {
 public:
  explicit ReplaceRegex(const Fields& fields)
      : automaton_(fields.under("automaton"), false), new_(fields.text("new")) {}

  void apply(Text& text, NormalizerScratch& scratch) const override {
    if (text.size() == 0) return;
    Rewriter rewriter(text, scratch.spare);
    Matcher(automaton_, text.view(), scratch.visits).for_each([&](size_t begin, size_t end) {
      const Span start = {scratch.first_char, scratch.first_char};
      rewriter.replace(begin, end).emit(new_, end > 0 ? text.origin(end - 1) : start);
    });
    rewriter.finish();
  }

 private:
  Automaton automaton_;
  std::string new_;
};

class Strip : public Normalizer {
 public:
  explicit Strip(const Fields& fields)
      : chars_(char_set(fields.ranges("chars"))),
        left_(fields.flag("left")),
        right_(fields.flag("right")) {}

  void apply(Text& text, NormalizerScratch& scratch) const override {
    if (right_) text.shorten(skip_back(text.view(), chars_));
    if (const size_t start = left_ ? skip_forward(text.view(), 0, chars_) : 0) {
      Rewriter rewriter(text, scratch.spare);
      rewriter.replace(0, start);
      rewriter.finish();
    }
  }

 private:
  CharTable<uint8_t> chars_;
  bool left_, right_;
};

class Prepend : public Normalizer {
 public:
  explicit Prepend(const Fields& fields) : prefix_(fields.text("text")) {}

  void apply(Text& text, NormalizerScratch& scratch) const override {
    if (text.size() == 0) return;
    Rewriter rewriter(text, scratch.spare);
    rewriter.replace(0, 0).emit(prefix_, text.origin(0));
    rewriter.finish();
  }

 private:
  std::string prefix_;
};

}  // namespace

std::unique_ptr<Normalizer> make_replace_text(const Fields& fields) {
  return std::make_unique<ReplaceText>(fields);
}
std::unique_ptr<Normalizer> make_replace_runs(const Fields& fields) {
  return std::make_unique<ReplaceRuns>(fields);
}
std::unique_ptr<Normalizer> make_replace_regex(const Fields& fields) {
  return std::make_unique<ReplaceRegex>(fields);
}
std::unique_ptr<Normalizer> make_strip(const Fields& fields) {
  return std::make_unique<Strip>(fields);
}
std::unique_ptr<Normalizer> make_prepend(const Fields& fields) {
  return std::make_unique<Prepend>(fields);
}

}  // namespace tfpp
