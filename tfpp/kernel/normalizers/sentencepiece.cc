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
        roles_(charsmap_.roles()),
        space_(fields.flag("escape_whitespaces") ? "\xE2\x96\x81" : " "),
        adds_space_(fields.flag("add_dummy_prefix")),
        adds_at_end_(fields.flag("whitespace_as_suffix")),
        collapses_(fields.flag("remove_extra_whitespaces")) {
    for (const std::string_view piece : fields.strings("protected")) {
      if (piece.empty()) continue;
      stops_.add(piece[0]);
      const uint32_t code = char_at(piece, 0).code;
      if (code < roles_.size()) roles_[code] |= Charsmap::kMayStart;
    }
  }

  bool allows_cutting() const override { return !charsmap_.spans_words(); }

  void apply(Text& text, NormalizerScratch& scratch) const override {
    const std::string_view source = text.view();
    Text& result = scratch.spare;
    result.reset(text.has_origins);
    size_t at = 0;
    while (collapses_ && at < source.size()) {
      const Charsmap::Rule rule = rule_at(source, at);
      if (rule.replacement != " ") break;
      at += rule.size;
    }
    if (at < source.size()) {
      if (adds_space_ && !adds_at_end_) result.emit(" ", text.origin(at));
      mark_stops(source, scratch);
      apply_rules(text, at, scratch.marks, result);
    }
    const bool is_blank = at == source.size();
    const int32_t end = is_blank ? 0 : text.origin(source.size() - 1).end;
    std::swap(text, result);
    if (is_blank) return;
    if (space_ != " ") mark_spaces(text, space_, scratch);
    finish(end, text);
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

  // Marks where a rule may apply, and each space that follows another.
  void mark_stops(std::string_view source, NormalizerScratch& scratch) const {
    scratch.marks.mark_padded(source, stops_);
    if (!collapses_) return;
    scratch.spaces.mark_padded(source, plain_space_);
    MaskShifter previous_space;
    for (size_t index = 0; index < scratch.marks.blocks(); ++index) {
      const uint64_t spaces = scratch.spaces.block(index);
      scratch.marks.block(index) |= spaces & previous_space(spaces);
    }
  }

  // Passes over the marked characters that no rule touches, which are most.
  size_t next_change(std::string_view source, const Marks& marks, size_t at) const {
    const auto changes = [&](size_t start) {
      const std::string_view rest = source.substr(start);
      return protected_.longest_prefix(rest).size > 0 || charsmap_.has_rule(rest);
    };
    const size_t begin = at;
    const uint8_t* const roles = roles_.data();
    while ((at = marks.next(at, source.size())) < source.size() && source[at] != ' ') {
      do {
        const auto [code, size] = char_at(source, at);
        const uint8_t role = code < 0x10000 ? roles[code] : UINT8_MAX;
        if (role & Charsmap::kMayFollow && at > begin) {
          const size_t before = std::max(at - char_before(source, at).size, begin);
          if (changes(before)) return before;
        }
        if (role & Charsmap::kMayStart && changes(at)) return at;
        at += size;
      } while (at < source.size() && !is_ascii(source[at]));
    }
    return at;
  }

  void apply_rules(const Text& text, size_t at, const Marks& marks, Text& result) const {
    const std::string_view source = text.view();
    bool drops_spaces = collapses_;
    while (at < source.size()) {
      const size_t stop = next_change(source, marks, at);
      if (stop > at) {
        result.copy(text, at + (drops_spaces && source[at] == ' '), stop);
        drops_spaces = collapses_ && source[stop - 1] == ' ';
        if ((at = stop) == source.size()) break;
      }
      const Span origin = text.origin(at);
      auto [size, replacement] = rule_at(source, at);
      at += size;
      while (drops_spaces && has_at(replacement, 0, " ")) replacement.remove_prefix(1);
      if (replacement.empty()) continue;
      drops_spaces = collapses_ && replacement.back() == ' ';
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
  ByteSet stops_, plain_space_ = ByteSet::of(" ");
  std::vector<uint8_t> roles_;
  std::string_view space_;
  bool adds_space_, adds_at_end_, collapses_;
};

}  // namespace

std::unique_ptr<Normalizer> make_sentencepiece_normalizer(const Fields& fields) {
  return std::make_unique<SentencePieceNormalizer>(fields);
}

}  // namespace tfpp
