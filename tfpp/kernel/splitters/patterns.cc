// Hand-written scanners for the named split patterns in tokenizers/description/common_steps.py. All
// but GPT-2's are used only for constants stored by earlier releases, which name a pattern and hold
// no automaton for it.
#include "splitters/gpt2_pattern.h"
#include "splitters/pattern_classes.h"
#include "splitters/splitter.h"

namespace tfpp {
namespace {

// Each method returns the end of a match that starts at `at`, which is `at` if there is none.
class Scanner {
 public:
  Scanner(std::string_view text, const PatternClasses& classes)
      : text_(text), table_(classes.table) {}

  // cl100k, Llama 3 and Qwen.
  size_t cl100k_word(size_t at, int digits, bool keeps_final_spaces) const {
    if (const size_t size = contraction_size(text_, at, true)) return at + size;
    const size_t start = after_prefix(at);
    if (const size_t end = run(start, kLetter); end > start) return end;
    return non_word(at, digits, "\r\n", keeps_final_spaces);
  }

  size_t o200k_word(size_t at) const {
    // A mark can be the prefix or a part of the word, so each alternative is tried both ways.
    for (const bool needs_lower : {true, false}) {
      for (const size_t start : {after_prefix(at), at}) {
        const size_t end = needs_lower ? upper_then_lower(start) : run(start, kUpper);
        if (end > start) return end + contraction_size(text_, end, true);
      }
    }
    return non_word(at, 3, "\r\n/", false);
  }

  size_t clip_word(size_t at, bool keeps_special_tokens) const {
    for (const std::string_view special : {"<|startoftext|>", "<|endoftext|>"}) {
      if (keeps_special_tokens && has_at(text_, at, special)) return at + special.size();
    }
    if (const size_t size = contraction_size(text_, at, false)) return at + size;
    if (const size_t end = run(at, kLetter); end > at) return end;
    if (const size_t end = run(at, kNumber, 1); end > at) return end;
    return symbols(at);
  }

 private:
  static constexpr uint8_t kLetter = PatternClasses::kLetter, kNumber = PatternClasses::kNumber,
                           kSpace = PatternClasses::kSpace, kUpper = PatternClasses::kUpper,
                           kLower = PatternClasses::kLower;

  template <typename Accepts>
  size_t run_while(size_t at, Accepts accepts) const {
    while (at < text_.size()) {
      const Char found = char_at(text_, at);
      if (!accepts(table_[found.code])) break;
      at += found.size;
    }
    return at;
  }

  size_t run(size_t at, uint8_t wanted) const {
    return run_while(at, [=](uint8_t classes) { return classes & wanted; });
  }
  size_t run(size_t at, uint8_t wanted, int most) const {
    return run_while(at, [&](uint8_t classes) { return classes & wanted && most-- > 0; });
  }
  size_t symbols(size_t at) const {
    return run_while(at, [](uint8_t classes) { return !(classes & (kLetter | kNumber | kSpace)); });
  }

  // [^\r\n\p{L}\p{N}]?
  size_t after_prefix(size_t at) const {
    const auto [code, size] = char_at(text_, at);
    return code == '\r' || code == '\n' || table_[code] & (kLetter | kNumber) ? at : at + size;
  }

  // Upper* Lower+, where uncased letters and marks are in both classes.
  size_t upper_then_lower(size_t at) const {
    size_t upper_end = run(at, kUpper);
    if (const size_t end = run(upper_end, kLower); end > upper_end) return end;
    while (upper_end > at) {
      const Char last = char_before(text_, upper_end);
      if (table_[last.code] & kLower) break;
      upper_end -= last.size;
    }
    return upper_end;
  }

  size_t non_word(size_t at, int digits, std::string_view trailing, bool keeps_final_spaces) const {
    if (const size_t end = run(at, kNumber, digits); end > at) return end;
    const size_t start = at + (text_[at] == ' ');
    if (const size_t end = symbols(start); end > start) {
      return std::min(text_.find_first_not_of(trailing, end), text_.size());
    }
    const size_t end = run(at, kSpace);
    if (end == at || (keeps_final_spaces && end == text_.size())) return end;
    const size_t line_end = text_.substr(at, end - at).find_last_of("\r\n");
    if (line_end != text_.npos) return at + line_end + 1;
    // The last space before a word goes with that word.
    const size_t last = end - char_before(text_, end).size;
    return end < text_.size() && last > at ? last : end;
  }

  std::string_view text_;
  const CharTable<uint8_t>& table_;
};

template <typename Scan>
class ScannedPattern : public Splitter {
 public:
  ScannedPattern(const Fields& fields, Scan scan) : classes_(fields), scan_(scan) {}

  void split(const Words& words, Words& result, SplitterScratch&) const override {
    for (const Word word : words.list) {
      const std::string_view text = words.view(word);
      const Scanner scanner(text, classes_);
      for (size_t at = 0; at < text.size();) {
        const size_t end = scan_(scanner, at);
        result.add(word.begin + at, word.begin + end);
        at = end > at ? end : at + char_at(text, at).size;
      }
    }
  }

 private:
  PatternClasses classes_;
  Scan scan_;
};

template <typename Scan>
std::unique_ptr<Splitter> make_scanned_pattern(const Fields& fields, Scan scan) {
  return std::make_unique<ScannedPattern<Scan>>(fields, scan);
}

}  // namespace

std::unique_ptr<Splitter> make_split_pattern(const Fields& fields) {
  // Most patterns run faster compiled, but older constants have only their names.
  if (fields.has("compiled.kind")) return make_split_regex(fields.under("compiled"));
  const std::string_view name = fields.bytes("name");
  if (name == "gpt2") return std::make_unique<Gpt2Pattern>(fields);
  if (name == "o200k") {
    return make_scanned_pattern(fields,
                                [](const Scanner& text, size_t at) { return text.o200k_word(at); });
  }
  if (name == "clip" || name == "clip_plain") {
    return make_scanned_pattern(fields,
                                [keeps_special = name == "clip"](const Scanner& text, size_t at) {
                                  return text.clip_word(at, keeps_special);
                                });
  }
  check_stored(name == "cl100k" || name == "llama3" || name == "qwen", "an unknown split pattern");
  const int digits = name == "qwen" ? 1 : 3;
  return make_scanned_pattern(
      fields, [digits, keeps_final = name == "cl100k"](const Scanner& text, size_t at) {
        return text.cl100k_word(at, digits, keeps_final);
      });
}

}  // namespace tfpp
