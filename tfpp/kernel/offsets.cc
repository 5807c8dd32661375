#include "offsets.h"

namespace tfpp {
namespace {

// How often `unit` repeats at the start of `text`, and at its end.
std::pair<int32_t, int32_t> count_at_ends(std::string_view text, std::string_view unit) {
  size_t leading = 0, trailing = 0;
  const size_t most = text.size() / unit.size();
  while (leading < most && has_at(text, leading * unit.size(), unit)) ++leading;
  while (trailing < most && has_at(text, text.size() - (trailing + 1) * unit.size(), unit)) {
    ++trailing;
  }
  return {leading, trailing};
}

}  // namespace

inline Span OffsetWriter::trim(Span span, int32_t leading_spaces, int32_t trailing_spaces,
                               size_t index) const {
  const bool is_first = index == first_token_ || span.begin == 0;
  if (!(is_first && leading_spaces == 1 && trimming_.keeps_first_space)) {
    span.begin = std::min(span.begin + leading_spaces, span.end);
  }
  if (span.end >= trailing_spaces) span.end = std::max(span.end - trailing_spaces, span.begin);
  return span;
}

__attribute__((always_inline)) inline Span OffsetWriter::locate_piece(const Text& text,
                                                                      uint32_t begin, uint32_t end,
                                                                      size_t index) const {
  const Span span = {text.origins[begin].begin, text.origins[end - 1].end};
  if (!trimming_.trims) return span;
  // A model's token spells other whitespace in characters that are not trimmed.
  const std::string_view spelled(&text.bytes[begin], end - begin);
  if (trimming_.space.size() == 1 && spelled.back() != ' ' && spelled[spelled.size() > 1] != ' ') {
    return trim(span, spelled[0] == ' ', 0, index);
  }
  const auto [leading, trailing] = count_at_ends(spelled, trimming_.space);
  return trim(span, leading, trailing, index);
}

void OffsetWriter::add_token(int32_t id, Span span, int32_t leading_spaces,
                             int32_t trailing_spaces) {
  if (trimming_.trims) span = trim(span, leading_spaces, trailing_spaces, results_.ids.size());
  results_.ids.push(id);
  results_.offsets.push(span);
  results_.word_ids.push(word_id_++);
}

void OffsetWriter::encode(const Words& words) {
  scratch_.running_score = 0;
  for (const Word word : words.list) {
    model_.encode(words.view(word), scratch_);
    for (const Piece piece : scratch_.pieces) {
      results_.offsets.push(locate_piece(*words.text, word.begin + piece.begin,
                                         word.begin + piece.end, results_.ids.size()));
      results_.ids.push(piece.id);
      results_.word_ids.push(word_id_);
    }
    ++word_id_;
  }
}

bool OffsetWriter::locate(const Words& words, const Words& parts) {
  const size_t start = results_.offsets.size(), end = results_.ids.size();
  results_.resize(end, true);
  const int32_t* const ids = results_.ids.data();
  Span* const offsets = results_.offsets.data();
  int32_t* const word_ids = results_.word_ids.data();
  const PieceSizes& sizes = model_.piece_sizes();
  const Text& text = *parts.text;
  const Word* word = words.list.begin();
  size_t next = start;
  for (const Word part : parts.list) {
    word += part.begin >= word->end;
    const int32_t word_id = word_id_ + (word - words.list.begin());
    const size_t first = next;
    for (uint32_t at = part.begin; at < part.end;) {
      const int32_t size = next < end ? sizes.of(ids[next], next == first) : 0;
      if (size <= 0) {
        next = first + locate_by_encoding(text, part, first, end);
        std::fill(word_ids + first, word_ids + next, word_id);
        if (next > first) break;
        results_.resize(start, true);
        return false;
      }
      // The last piece may have a suffix that the text lacks.
      const uint32_t begin = std::exchange(at, std::min(at + size, part.end));
      offsets[next] = locate_piece(text, begin, at, next);
      word_ids[next++] = word_id;
    }
  }
  if (next != end) {
    results_.resize(start, true);
    return false;
  }
  word_id_ += words.list.size();
  return true;
}

size_t OffsetWriter::locate_by_encoding(const Text& text, Word word, size_t next, size_t end) {
  scratch_.running_score = 0;
  model_.encode(text.view().substr(word.begin, word.end - word.begin), scratch_);
  for (const Piece piece : scratch_.pieces) {
    if (next == end || results_.ids[next] != piece.id) return 0;
    results_.offsets[next] =
        locate_piece(text, word.begin + piece.begin, word.begin + piece.end, next);
    ++next;
  }
  return scratch_.pieces.size();
}

}  // namespace tfpp
