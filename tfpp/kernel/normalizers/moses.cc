// English Moses tokenization. Moses is a series of regular expression replacements whose matches
// do not overlap, and results depend on that, so each is a pass of its own here too.
#include "base/char_table.h"
#include "base/trie.h"
#include "normalizers/normalizer.h"

namespace tfpp {
namespace {

class Moses : public Normalizer {
 public:
  explicit Moses(const Fields& fields)
      : prefixes_(fields.strings("prefixes")),
        numeric_prefixes_(fields.strings("numeric_prefixes")) {
    classes_.add_flag(fields.ranges("alphanumerics"), kAlphanumeric);
    classes_.add_flag(fields.ranges("letters"), kLetter);
    classes_.add_flag(fields.ranges("numbers"), kNumber);
    classes_.add_flag(fields.ranges("lower"), kLower);
    classes_.add_flag(fields.ranges("spaces"), kSpace);
    // Moses hides an ellipsis behind a word in capitals.
    classes_.at(kEllipsisDot) = kAlphanumeric | kLetter;
  }

  void apply(Text& text, NormalizerScratch& scratch) const override {
    Cells cells = pad_symbols(clean(text));
    split_dashes(cells);
    hide_ellipses(cells);
    split_commas(cells);
    split_apostrophes(cells);
    Text& result = scratch.spare;
    result.reset(text.has_origins);
    write_tokens(cells, result);
    std::swap(text, result);
  }

 private:
  enum Class : uint8_t { kAlphanumeric = 1, kLetter = 2, kNumber = 4, kLower = 8, kSpace = 16 };
  // A surrogate, which no text can hold.
  static constexpr uint32_t kEllipsisDot = 0xD800;

  struct Cell {
    uint32_t code;
    Span origin;
  };
  using Cells = Buffer<Cell>;
  static constexpr Cell kBlank = {' ', {0, 0}};

  bool is(Cell cell, uint8_t classes) const { return classes_[cell.code] & classes; }

  // One space for each run of them, then no ASCII controls, then none at either end.
  Cells clean(const Text& text) const {
    Cells cells;
    cells.room(text.size());
    bool follows_space = false;
    for (size_t at = 0; at < text.size();) {
      const Char found = char_at(text.view(), at);
      const Cell cell = {found.code, text.origin(at)};
      at += found.size;
      if (is(cell, kSpace) ? !follows_space && !cells.empty() : cell.code >= ' ') {
        cells.push(is(cell, kSpace) ? kBlank : cell);
      }
      follows_space = is(cell, kSpace);
    }
    while (!cells.empty() && cells.back().code == ' ') cells.resize(cells.size() - 1);
    return cells;
  }

  Cells pad_symbols(const Cells& cells) const {
    Cells result;
    result.room(cells.size());
    for (const Cell cell : cells) {
      const uint32_t code = cell.code;
      const bool stays = is(cell, kAlphanumeric) || code == ' ' || code == '.' || code == '\'' ||
                         code == '`' || code == ',' || code == '-';
      if (!stays) result.push(kBlank);
      result.push(cell);
      if (!stays) result.push(kBlank);
    }
    return result;
  }

  // Replaces `mark` with `replacement` wherever `matches(neighbours)` holds. A match takes
  // `before` and `after` neighbours along, which no other match can then use.
  template <typename Matches>
  static void replace(Cells& cells, char mark, size_t before, size_t after,
                      std::string_view replacement, Matches matches) {
    Cells result;
    size_t copied = 0, unused = 0;
    for (size_t at = before; at + after < cells.size(); ++at) {
      if (cells[at].code != static_cast<uint32_t>(mark)) continue;
      if (at - before < unused || !matches(&cells[at])) continue;
      result.append(&cells[copied], at - copied);
      for (const uint8_t code : replacement) result.push({code, cells[at].origin});
      copied = at + 1;
      unused = copied + after;
    }
    if (copied == 0) return;
    result.append(cells.data() + copied, cells.size() - copied);
    cells = std::move(result);
  }

  void split_dashes(Cells& cells) const {
    replace(cells, '-', 1, 0, " @-@ ", [&](const Cell* at) {
      return at + 1 < cells.end() && is(at[-1], kAlphanumeric) && is(at[1], kAlphanumeric);
    });
  }

  static void hide_ellipses(Cells& cells) {
    Cells result;
    result.room(cells.size());
    const auto is_dot = [&](size_t at) { return at < cells.size() && cells[at].code == '.'; };
    for (size_t at = 0; at < cells.size();) {
      if (!is_dot(at) || !is_dot(at + 1)) {
        result.push(cells[at++]);
        continue;
      }
      result.push(kBlank);
      for (; is_dot(at); ++at) result.push({kEllipsisDot, cells[at].origin});
      if (at < cells.size()) result.push(kBlank);
    }
    cells = std::move(result);
  }

  void split_commas(Cells& cells) const {
    replace(cells, ',', 1, 0, " , ", [&](const Cell* at) { return !is(at[-1], kNumber); });
    replace(cells, ',', 0, 1, " , ", [&](const Cell* at) { return !is(at[1], kNumber); });
    replace(cells, ',', 1, 0, " , ",
            [&](const Cell* at) { return at + 1 == cells.end() && is(at[-1], kNumber); });
  }

  void split_apostrophes(Cells& cells) const {
    const auto split = [&](std::string_view replacement, auto matches) {
      replace(cells, '\'', 1, 1, replacement,
              [&](const Cell* at) { return matches(at[-1], at[1]); });
    };
    split(" ' ", [&](Cell left, Cell right) { return !is(left, kLetter) && !is(right, kLetter); });
    split(" ' ", [&](Cell left, Cell right) {
      return !is(left, kLetter | kNumber) && is(right, kLetter);
    });
    split(" ' ", [&](Cell left, Cell right) { return is(left, kLetter) && !is(right, kLetter); });
    split(" '", [&](Cell left, Cell right) { return is(left, kLetter) && is(right, kLetter); });
    split(" '", [&](Cell left, Cell right) { return is(left, kNumber) && right.code == 's'; });
  }

  // Whether the word from `begin` to `dot` keeps that full stop. `next` starts the next token.
  bool is_abbreviation(const Cell* begin, const Cell* dot, Cell next) const {
    std::string word;
    bool has_letter = false;
    for (const Cell* cell = begin; cell < dot; ++cell) {
      word += Utf8(cell->code);
      has_letter |= is(*cell, kLetter);
    }
    return (has_letter && word.find('.') != word.npos) || is(next, kLower) ||
           prefixes_.find(word) != kNoId ||
           (next.code - '0' < 10 && numeric_prefixes_.find(word) != kNoId);
  }

  void write_tokens(const Cells& cells, Text& result) const {
    const auto is_blank = [](Cell cell) { return cell.code == ' '; };
    const Cell* const stop = cells.end();
    const Cell* begin = std::find_if_not<const Cell*>(cells.begin(), stop, is_blank);
    while (begin != stop) {
      const Cell* const end = std::find_if(begin, stop, is_blank);
      const Cell* const next = std::find_if_not(end, stop, is_blank);
      // Each character from here on is a token of its own.
      const Cell* apart = end;
      if (end - begin >= 2 && end[-1].code == '.' &&
          !is_abbreviation(begin, end - 1, next == stop ? kBlank : *next)) {
        apart = end - 1;
      } else if (end - begin >= 2 && next == stop && end[-2].code == '.' && end[-1].code == '\'') {
        apart = end - 2;
      }
      for (const Cell* cell = begin; cell < end; ++cell) {
        if (cell == begin || cell >= apart) result.emit(" ", cell->origin);
        write_escaped(*cell, result);
      }
      begin = next;
    }
  }

  static void write_escaped(Cell cell, Text& result) {
    static constexpr std::pair<uint32_t, std::string_view> kEscapes[] = {
        {'&', "&amp;"},  {'|', "&#124;"}, {'<', "&lt;"},  {'>', "&gt;"},      {'\'', "&apos;"},
        {'"', "&quot;"}, {'[', "&#91;"},  {']', "&#93;"}, {kEllipsisDot, "."}};
    for (const auto& [code, escape] : kEscapes) {
      if (cell.code == code) return result.emit(escape, cell.origin);
    }
    result.emit(Utf8(cell.code), cell.origin);
  }

  CharTable<uint8_t> classes_;
  Trie prefixes_, numeric_prefixes_;
};

}  // namespace

std::unique_ptr<Normalizer> make_moses(const Fields& fields) {
  return std::make_unique<Moses>(fields);
}

}  // namespace tfpp
