#include "models/letter_cuts.h"

namespace tfpp {

LetterCuts::LetterCuts(const std::vector<std::string_view>& pieces, size_t id_count) {
  // An unknown letter could fuse with an unknown neighbour.
  for (size_t id = 0; id < id_count; ++id) {
    if (pieces[id].size() == 1 && is_ascii_letter(pieces[id][0])) letters_.add(pieces[id][0]);
  }
  ByteSet follows, precedes;
  for (const std::string_view piece : pieces) {
    for (size_t at = 1; at < piece.size(); ++at) {
      if (letters_.has(piece[at - 1])) follows.add(piece[at]);
      if (letters_.has(piece[at])) precedes.add(piece[at - 1]);
    }
  }
  for (int byte = 0; byte < 0x80; ++byte) {
    if (!follows.has(byte)) after_letters_.add(byte);
    if (!precedes.has(byte)) before_letters_.add(byte);
    has_cuts_ |= !follows.has(byte) || !precedes.has(byte);
  }
}

const Words& LetterCuts::apply(const Words& words, Scratch& scratch) const {
  if (!has_cuts_ || words.list.empty()) return words;
  const std::string_view text = words.extent();
  Marks& ends = scratch.letters;
  ends.mark_padded(text, letters_);
  scratch.after.mark_padded(text, after_letters_);
  scratch.before.mark_padded(text, before_letters_);
  MaskShifter previous_letter, previous_before;
  for (size_t index = 0; index < ends.blocks(); ++index) {
    const uint64_t letters = ends.block(index);
    ends.block(index) = (previous_letter(letters) & scratch.after.block(index)) |
                        (previous_before(scratch.before.block(index)) & letters);
  }
  return words.cut(ends, scratch.parts);
}

}  // namespace tfpp
