// Normalization as the sentencepiece library does it.
#include "base/trie.h"
#include "normalizers/charsmap.h"
#include "normalizers/normalizer.h"

namespace tfpp {
namespace {

class SentencePieceNormalizer : public Normalizer {
 public:
  explicit SentencePieceNormalizer(const Fields& fields)
      : charsmap_(fields.bytes("charsmap")),
        protected_(fields.strings("protected")),
        stops_(charsmap_.bytes_to_examine()),
        space_(fields.flag("escape_whitespaces") ? "\xE2\x96\x81" : " "),
        adds_space_(fields.flag("add_dummy_prefix")),
        adds_at_end_(fields.flag("whitespace_as_suffix")),
        collapses_(fields.flag("remove_extra_whitespaces")) {
    for (const std::string_view piece : fields.strings("protected")) {
      if (!piece.empty()) stops_.add(piece[0]);
    }
    space_is_plain_ = !stops_.has(' ');
    stops_.add(' ');
  }

  bool allows_cutting() const override { return !charsmap_.spans_words(); }

  void apply(Text& text, NormalizerScratch& scratch) const override {
    const std::string_view source = text.view();
    Text& result = scratch.spare;
    result.reset(text.tracks);
    size_t at = 0;
    while (collapses_ && at < source.size()) {
      const Charsmap::Rule rule = rule_at(source, at);
      if (rule.replacement != " ") break;
      at += rule.size;
    }
    if (at < source.size()) {
      if (adds_space_ && !adds_at_end_) result.emit(space_, text.origin(at));
      scratch.marks.mark_padded(source, stops_);
      apply_rules(text, at, scratch.marks, result);
      finish(text.origin(source.size() - 1).end, result);
    }
    std::swap(text, result);
  }

 private:
  Charsmap::Rule rule_at(std::string_view source, size_t at) const {
    const std::string_view rest = source.substr(at);
    if (const size_t size = protected_.longest_prefix(rest).size) {
      return {size, rest.substr(0, size)};
    }
    const Charsmap::Rule rule = charsmap_.longest(rest);
    if (rule.size > 0) return rule;
    const size_t size = char_at(source, at).size;
    return {size, rest.substr(0, size)};
  }

  void apply_rules(const Text& text, size_t at, const Marks& marks, Text& result) const {
    const std::string_view source = text.view();
    bool drops_spaces = collapses_;
    while (at < source.size()) {
      if (const size_t stop = next_to_examine(source, marks, at); stop > at) {
        result.copy(text, at, stop);
        drops_spaces = false;
        if ((at = stop) == source.size()) break;
      }
      const Span origin = text.origin(at);
      if (space_is_plain_ && source[at] == ' ' && at + 1 < source.size() &&
          is_ascii(source[at + 1])) {
        if (!drops_spaces) result.emit(space_, origin);
        drops_spaces = collapses_;
        ++at;
        continue;
      }
      auto [size, replacement] = rule_at(source, at);
      at += size;
      while (drops_spaces && has_at(replacement, 0, " ")) replacement.remove_prefix(1);
      if (replacement.empty()) continue;
      drops_spaces = collapses_ && replacement.back() == ' ';
      for (size_t space; (space = replacement.find(' ')) != replacement.npos;) {
        result.emit(replacement.substr(0, space), origin);
        result.emit(space_, origin);
        replacement.remove_prefix(space + 1);
      }
      result.emit(replacement, origin);
    }
  }

  void finish(int32_t end, Text& result) const {
    while (collapses_ && result.size() >= space_.size() &&
           has_at(result.view(), result.size() - space_.size(), space_)) {
      end = result.origin(result.size() - space_.size()).begin;
      result.shorten(result.size() - space_.size());
    }
    if (adds_space_ && adds_at_end_) result.emit(space_, {end, end});
    // In sentencepiece's offsets, each byte reaches to where the next one starts.
    for (size_t index = result.origins.size(); index-- > 0;) {
      result.origins[index].end = end;
      end = result.origins[index].begin;
    }
  }

  Charsmap charsmap_;
  Trie protected_;
  ByteSet stops_;
  std::string_view space_;
  bool adds_space_, adds_at_end_, collapses_;
  bool space_is_plain_;  // no rule applies to a space before ASCII
};

}  // namespace

std::unique_ptr<Normalizer> make_sentencepiece_normalizer(const Fields& fields) {
  return std::make_unique<SentencePieceNormalizer>(fields);
}

}  // namespace tfpp
