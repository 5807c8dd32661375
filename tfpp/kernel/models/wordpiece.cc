// The WordPiece model, which repeatedly takes the longest piece that matches. If any part of a word
// matches no piece, the whole word becomes one unknown token.
#include "base/utf8.h"
#include "models/model.h"

namespace tfpp {
namespace {

class WordPiece : public Model {
 public:
  WordPiece(const Fields& fields, const std::vector<std::string_view>& pieces)
      : trie_(pieces),
        after_prefix_(trie_.walk(fields.bytes("prefix"))),
        unk_id_(read_unk_id(fields, kNoUnknownId)),
        max_length_(fields.integer("max_word_length", 0, int64_t{INT32_MAX} + 1)),
        counts_bytes_(fields.flag("counts_bytes")) {
    piece_sizes_ = PieceSizes(pieces, fields.bytes("prefix").size(), unk_id_);
  }

  bool lacks_unknown() const override { return unk_id_ == kNoUnknownId; }

  void encode(std::string_view word, ModelScratch& scratch) const override {
    const bool is_too_long =
        word.size() > max_length_ && (counts_bytes_ || count_chars(word) > max_length_);
    scratch.pieces.clear();
    if (is_too_long || !match(word, scratch.pieces)) {
      scratch.pieces.clear();
      scratch.pieces.push({unk_id_, 0, static_cast<uint32_t>(word.size())});
    }
  }

 private:
  bool match(std::string_view word, Buffer<Piece>& pieces) const {
    for (uint32_t at = 0, node = Trie::kRoot; at < word.size(); node = after_prefix_) {
      if (node == Trie::kNowhere) return false;
      const auto [id, size] = trie_.longest_prefix(word.substr(at), node);
      if (id == kNoId) return false;
      pieces.push({id, at, at + size});
      at += size;
    }
    return true;
  }

  Trie trie_;
  uint32_t after_prefix_;
  int32_t unk_id_;
  size_t max_length_;
  bool counts_bytes_;
};

}  // namespace

std::unique_ptr<Model> make_wordpiece(const Fields& fields) {
  return std::make_unique<WordPiece>(fields, read_pieces(fields));
}

}  // namespace tfpp
