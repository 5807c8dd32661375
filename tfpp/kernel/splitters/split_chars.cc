// Splitting at spaces, punctuation or digits, with a bit for each byte.
#include "base/char_table.h"
#include "splitters/splitter.h"

namespace tfpp {
namespace {

class SplitChars : public Splitter {
 public:
  explicit SplitChars(const Fields& fields) : keeps_runs_(fields.flag("keep_runs")) {
    classes_.add_flag(fields.ranges("removed"), kRemoved);
    classes_.add_flag(fields.ranges("isolated"), kIsolated);
    ascii_removed_ = classes_.lead_bytes(kRemoved).within(0, 0x7F);
    ascii_isolated_ = classes_.lead_bytes(kIsolated).within(0, 0x7F);
    wide_leads_ = classes_.lead_bytes().within(0x80, 0xFF);
  }

  void split(const Words& words, Words& result, SplitterScratch& scratch) const override {
    for (const Word word : words.list)
      split_one(words.view(word), word.begin, result.list, scratch);
  }

 private:
  enum Class : uint8_t { kRemoved = 1, kIsolated = 2 };

  void split_one(std::string_view text, uint32_t offset, Buffer<Word>& result,
                 SplitterScratch& scratch) const {
    Marks& removed = scratch.marks[0];
    Marks& isolated = scratch.marks[1];
    Marks& leads = scratch.marks[2];
    removed.mark_padded(text, ascii_removed_);
    isolated.mark_padded(text, ascii_isolated_);
    leads.mark_padded(text, wide_leads_);
    leads.for_each([&](size_t at) {
      const Char found = char_at(text, at);
      if (const uint8_t classes = classes_[found.code]) {
        (classes & kRemoved ? removed : isolated).set(at, found.size);
      }
    });

    const uint64_t cut_in_runs = keeps_runs_ ? 0 : ~uint64_t{0};
    Marks& first_bytes = scratch.marks[3];
    first_bytes.mark_padded(text, first_bytes_);
    MaskShifter previous_kept, previous_isolated;
    size_t begun = result.size();
    size_t ended = begun;
    for (size_t index = 0; index < removed.blocks(); ++index, offset += 64) {
      const uint64_t kept = ~removed.block(index) & bits_within(text.size(), index);
      const uint64_t alone = isolated.block(index);
      const uint64_t cuts =
          (alone ^ previous_isolated(alone)) | (alone & first_bytes.block(index) & cut_in_runs);
      const uint64_t follows_kept = previous_kept(kept);
      result.resize(begun + 64);
      Word* const list = result.data();
      for (uint64_t bits = kept & (cuts | ~follows_kept); bits; bits &= bits - 1) {
        list[begun++].begin = offset + __builtin_ctzll(bits);
      }
      for (uint64_t bits = follows_kept & (cuts | ~kept); bits; bits &= bits - 1) {
        list[ended++].end = offset + __builtin_ctzll(bits);
      }
    }
    result.resize(ended);
  }

  static ByteSet bytes_that_start_chars() {
    ByteSet bytes = ByteSet::between(0, 0x7F);
    for (int byte = 0xC0; byte <= 0xFF; ++byte) bytes.add(byte);
    return bytes;
  }

  CharTable<uint8_t> classes_;
  ByteSet ascii_removed_, ascii_isolated_, wide_leads_;
  ByteSet first_bytes_ = bytes_that_start_chars();
  bool keeps_runs_;
};

}  // namespace

std::unique_ptr<Splitter> make_split_chars(const Fields& fields) {
  return std::make_unique<SplitChars>(fields);
}

}  // namespace tfpp
