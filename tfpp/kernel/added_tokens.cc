#include "added_tokens.h"

namespace tfpp {

AddedTokens::AddedTokens(const Fields& fields, const Normalize& normalize)
    : spaces_(char_set(fields.ranges("spaces"))) {
  const auto texts = fields.strings("texts");
  const auto column = [&](const char* name, int64_t end) {
    auto values = fields.ints(name, 0, end);
    check_stored(values.size() == texts.size(), "its added tokens are uneven");
    return values;
  };
  const auto ids = column("ids", kIdLimit), special = column("special", 2),
             normalized = column("normalized", 2), single_word = column("single_word", 2),
             lstrip = column("lstrip", 2), rstrip = column("rstrip", 2);
  std::vector<std::string> keys;
  for (size_t index = 0; index < texts.size(); ++index) {
    if ((normalized[index] != 0) != static_cast<bool>(normalize)) continue;
    keys.push_back(normalize ? normalize(texts[index]) : std::string(texts[index]));
    tokens_.push_back({ids[index], special[index] != 0, single_word[index] != 0, lstrip[index] != 0,
                       rstrip[index] != 0});
    if (!keys.back().empty()) leads_.add(keys.back()[0]);
    has_ordinary_ |= !special[index];
  }
  trie_ = Trie({keys.begin(), keys.end()});
  if (std::count(single_word.begin(), single_word.end(), 1)) {
    word_chars_ = char_set(fields.ranges("word_chars"));
  }
}

AddedTokens::Match AddedTokens::next(std::string_view text, size_t start, bool parse_special,
                                     const Marks& marks) const {
  for (size_t at = start; (at = marks.next(at, text.size())) < text.size();) {
    const auto [index, size] = trie_.longest_prefix(text.substr(at));
    if (index == kNoId) {
      ++at;
      continue;
    }
    const Token& token = tokens_[index];
    const size_t end = at + size;
    // As in Hugging Face, a match that is passed over still hides the matches inside it.
    if ((token.is_special && !parse_special) ||
        (token.is_single_word && touches_word(text, at, end))) {
      at = end;
      continue;
    }
    return {token.id,
            token.strips_left ? start + skip_back(text.substr(start, at - start), spaces_) : at,
            token.strips_right ? skip_forward(text, end, spaces_) : end};
  }
  return {kNoId, text.size(), text.size()};
}

bool AddedTokens::touches_word(std::string_view text, size_t begin, size_t end) const {
  return (begin > 0 && word_chars_[char_before(text, begin).code]) ||
         (end < text.size() && word_chars_[char_at(text, end).code]);
}

}  // namespace tfpp
