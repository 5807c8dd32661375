// Finds added tokens, such as "[CLS]" or "<|im_start|>", in a text. They are matched as whole
// strings, and only the text between them goes to the splitters and the model.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/char_table.h"
#include "models/model.h"

namespace tfpp {

// Of several matches the leftmost wins, and of those the longest.
class AddedTokens {
 public:
  struct Match {
    int32_t id;  // kNoId if there is none; the match is then the end of the text
    size_t begin, end;
  };
  using Normalize = std::function<std::string(std::string_view)>;

  // Some added tokens are matched in the raw text, and others after normalization. Given
  // `normalize`, this object holds the second kind, and otherwise the first.
  AddedTokens(const Fields& fields, const Normalize& normalize);

  // Calls `on_text(begin, end)` for the text between tokens, and `on_token(match)`, in order.
  template <typename OnText, typename OnToken>
  void split(std::string_view text, bool parse_special, Marks& marks, OnText on_text,
             OnToken on_token) const {
    const bool may_match = has_ordinary_ || (parse_special && !tokens_.empty());
    if (may_match) marks.mark(text, leads_);
    for (size_t at = 0; at < text.size();) {
      const Match match =
          may_match ? next(text, at, parse_special, marks) : Match{kNoId, text.size(), text.size()};
      if (match.begin > at) on_text(at, match.begin);
      if (match.id != kNoId) on_token(match);
      at = match.end;
    }
  }

  const CharTable<uint8_t>& spaces() const { return spaces_; }

 private:
  struct Token {
    int32_t id;
    bool is_special, is_single_word, strips_left, strips_right;
  };

  Match next(std::string_view text, size_t start, bool parse_special, const Marks& marks) const;
  bool touches_word(std::string_view text, size_t begin, size_t end) const;

  std::vector<Token> tokens_;
  Trie trie_;
  ByteSet leads_;
  bool has_ordinary_ = false;
  CharTable<uint8_t> word_chars_, spaces_;
};

}  // namespace tfpp
