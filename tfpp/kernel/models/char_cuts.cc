#include "models/char_cuts.h"

namespace tfpp {

CharCuts::CharCuts(const std::vector<std::string_view>& pieces) : separate_(1 << 16, 1) {
  for (const std::string_view piece : pieces) {
    for (size_t at = 1; at < piece.size(); ++at) separate_[load<uint16_t>(&piece[at - 1])] = 0;
  }
}

const Words& CharCuts::apply(const Words& words, Scratch& scratch) const {
  if (separate_.empty() || words.list.empty()) return words;
  const std::string_view text = words.extent();
  scratch.wide.mark_padded(text, wide_);
  if (scratch.wide.count() < text.size() / 16) return words;
  Marks& ends = scratch.ends;
  ends.mark_padded(text, continuations_);
  MaskShifter previous_wide;
  for (size_t index = 0; index < ends.blocks(); ++index) {
    const uint64_t wide = scratch.wide.block(index);
    uint64_t places = (wide | previous_wide(wide)) & ~ends.block(index);
    places &= bits_within(text.size(), index) & ~uint64_t{index == 0};
    uint64_t cuts = 0;
    for (; places; places &= places - 1) {
      const int bit = __builtin_ctzll(places);
      cuts |= uint64_t{separate_[load<uint16_t>(&text[index * 64 + bit - 1])]} << bit;
    }
    ends.block(index) = cuts;
  }
  return words.cut(ends, scratch.parts);
}

}  // namespace tfpp
