// SentencePiece's rules as Hugging Face applies them: a grapheme cluster of under six bytes is
// replaced whole by the shortest rule that starts it, and anything else character by character.
#include "base/char_table.h"
#include "normalizers/charsmap.h"
#include "normalizers/normalizer.h"

namespace tfpp {
namespace {

class GraphemeCharsmap : public Normalizer {
 public:
  explicit GraphemeCharsmap(const Fields& fields)
      : charsmap_(fields.bytes("charsmap")), stops_(charsmap_.bytes_to_examine()) {
    classes_.add_flag(fields.ranges("extenders"), kExtender);
    classes_.add_flag(fields.ranges("spacing_marks"), kSpacingMark);
    classes_.add_flag(fields.ranges("prepends"), kPrepend);
    classes_.add_flag(fields.ranges("controls"), kControl);
    classes_.add_flag(fields.ranges("pictographs"), kPictograph);
    classes_.add_flag(fields.ranges("consonants"), kConsonant);
    classes_.add_flag(fields.ranges("linkers"), kLinker);
  }

  bool allows_cutting() const override { return !charsmap_.spans_words(); }

  void apply(Text& text, NormalizerScratch& scratch) const override {
    const std::string_view source = text.view();
    scratch.marks.mark_padded(source, stops_);
    Rewriter rewriter(text, scratch.spare);
    size_t end_of_expansion = SIZE_MAX;
    for (size_t at = 0; (at = next_to_examine(source, scratch.marks, at)) < source.size();) {
      size_t size = char_at(source, at).size;
      // Most characters start no rule, and need no look at their cluster.
      if (!charsmap_.has_rule(source.substr(at, kLongestCluster))) {
        at += size;
        continue;
      }
      const Charsmap::Rule rule = charsmap_.shortest(source.substr(at, kLongestCluster));
      if (rule.size > 0) size = std::max(size, short_cluster_size(source, at));
      if (rule.size > 0 && rule.size <= size) {
        Text& result = rewriter.replace(at, at + size);
        if (rule.replacement.empty() && at == end_of_expansion) move_last_char(result, text, at);
        const bool expands = write(rule.replacement, text, at, at + size, result);
        end_of_expansion = expands ? at + size : SIZE_MAX;
      } else {
        size = char_at(source, at).size;
      }
      at += size;
    }
    rewriter.finish();
  }

 private:
  enum Class : uint8_t {
    kExtender = 1,
    kSpacingMark = 2,
    kPrepend = 4,
    kControl = 8,
    kPictograph = 16,
    kConsonant = 32,
    kLinker = 64,
  };
  static constexpr size_t kLongestCluster = 5;
  static constexpr uint32_t kNonJoiner = 0x200C, kJoiner = 0x200D;

  // The size of the cluster that starts at `at`, or 0 if none does or it is too long.
  size_t short_cluster_size(std::string_view text, size_t at) const {
    size_t end = at + char_at(text, at).size;
    const size_t first_end = end;
    while (end - at <= kLongestCluster && end < text.size() && joins(text, end)) {
      end += char_at(text, end).size;
    }
    if (end - at > kLongestCluster) return 0;
    return end > first_end && at > 0 && joins(text, at) ? 0 : end - at;
  }

  // Whether the characters on either side of `at` are in one cluster, by Unicode's annex 29. Flags
  // are left out, since they are too long to change the result.
  bool joins(std::string_view text, size_t at) const {
    const uint32_t left = char_before(text, at).code, right = char_at(text, at).code;
    if ((classes_[left] | classes_[right]) & kControl) return left == '\r' && right == '\n';
    if (classes_[right] & kExtender || classes_[left] & kPrepend) return true;
    if (joins_hangul(left, right)) return true;
    const uint8_t kind =
        classes_[right] & (left == kJoiner ? kPictograph | kConsonant : kConsonant);
    bool is_linked = kind == kPictograph;
    while (kind && at > 0) {
      const Char before = char_before(text, at);
      const uint8_t classes = classes_[before.code];
      if ((classes & (kExtender | kSpacingMark)) != kExtender) return is_linked && classes & kind;
      if (kind == kConsonant && before.code == kNonJoiner) return false;
      is_linked |= (classes & kLinker) != 0;
      at -= before.size;
    }
    return false;
  }

  static bool joins_hangul(uint32_t left, uint32_t right) {
    const auto is_leading = [](uint32_t c) { return c - 0x1100 < 0x60 || c - 0xA960 < 0x1D; };
    const auto is_vowel = [](uint32_t c) { return c - 0x1160 < 0x48 || c - 0xD7B0 < 0x17; };
    const auto is_trailing = [](uint32_t c) { return c - 0x11A8 < 0x58 || c - 0xD7CB < 0x31; };
    const auto is_syllable = [](uint32_t c) { return c - 0xAC00 < 11172; };
    if (is_leading(left)) return is_leading(right) || is_vowel(right) || is_syllable(right);
    if (is_vowel(left) || (is_syllable(left) && (left - 0xAC00) % 28 == 0)) {
      return is_vowel(right) || is_trailing(right);
    }
    return (is_syllable(left) || is_trailing(left)) && is_trailing(right);
  }

  // The nth new character takes the origin of the nth old one, or of the last. Returns whether
  // there are more new ones than old.
  static bool write(std::string_view replacement, const Text& source, size_t at, size_t end,
                    Text& result) {
    bool expands = false;
    while (!replacement.empty()) {
      expands = at >= end;
      const size_t size = char_at(replacement, 0).size;
      result.emit(replacement.substr(0, size), source.origin(std::min(at, end - 1)));
      replacement.remove_prefix(size);
      if (at < end) at += char_at(source.view(), at).size;
    }
    return expands;
  }

  // Hugging Face aligns the last character of an expansion with a removed one that follows.
  static void move_last_char(Text& result, const Text& source, size_t removed) {
    if (!result.has_origins) return;
    const size_t size = char_before(result.view(), result.size()).size;
    std::fill_n(result.origins.end() - size, size, source.origin(removed));
  }

  Charsmap charsmap_;
  ByteSet stops_;
  CharTable<uint8_t> classes_;
};

}  // namespace

std::unique_ptr<Normalizer> make_grapheme_charsmap(const Fields& fields) {
  return std::make_unique<GraphemeCharsmap>(fields);
}

}  // namespace tfpp
