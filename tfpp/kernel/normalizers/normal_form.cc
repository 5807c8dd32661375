// Unicode's normal forms, from the tables in the stored tokenizer.
#include <unordered_map>

#include "normalizers/char_map.h"

namespace tfpp {
namespace {

// Hangul syllables are leading, vowel and trailing jamo combined by arithmetic.
constexpr uint32_t kSyllables = 0xAC00, kLeading = 0x1100, kVowels = 0x1161, kTrailing = 0x11A7;
constexpr uint32_t kLeadingCount = 19, kVowelCount = 21, kTrailingCount = 28;
constexpr uint32_t kSyllableCount = kLeadingCount * kVowelCount * kTrailingCount;

class NormalForm : public PerCharNormalizer {
 public:
  explicit NormalForm(const Fields& fields) : decompositions_(fields) {
    const auto combining = fields.ints("combining", 0, kInvalidCode);
    for (size_t index = 0; index + 1 < combining.size(); index += 2) {
      classes_.at(combining[index]) = combining[index + 1];
      active_.at(combining[index]) = kMoves;
    }
    const auto triples = fields.ints("compositions", 0, kInvalidCode);
    for (size_t index = 0; index + 2 < triples.size(); index += 3) {
      compositions_[pair_of(triples[index], triples[index + 1])] = triples[index + 2];
      active_.at(triples[index + 1]) = kChanges;
    }
    if (compositions_.empty()) {
      active_.add_flag({{kSyllables, kSyllables + kSyllableCount - 1}}, kChanges);
    } else {
      active_.add_flag({{kVowels, kTrailing + kTrailingCount - 1}}, kChanges);
    }
    std::vector<uint32_t> changing;
    decompositions_.for_each([&](uint32_t code) {
      if (!recomposes_unchanged(code)) changing.push_back(code);
    });
    for (const uint32_t code : changing) active_.at(code) = kChanges;
    leads_ = active_.lead_bytes();
  }

  bool is_per_char() const override { return compositions_.empty(); }
  bool moves(uint32_t code) const override { return classes_[code] != 0; }
  void add_affected(CharTable<uint8_t>& chars) const override {
    active_.for_each([&](uint32_t code) { chars.at(code) = 1; });
  }

  void apply(Text& text, NormalizerScratch& scratch) const override {
    const std::string_view source = text.view();
    scratch.marks.mark_padded(source, leads_);
    Rewriter rewriter(text, scratch.spare);
    std::vector<Item> items;
    size_t done = 0;
    scratch.marks.for_each([&](size_t begin) {
      if (begin < done) return;
      const size_t end = skip_forward(source, begin, active_);
      if (end == begin) return;
      if (is_lone_mark(source, begin, end)) return;
      // The character before the run may compose with it.
      if (begin > done) {
        const Char before = char_before(source, begin);
        if (before.code != kInvalidCode) begin -= before.size;
      }
      decompose(source.substr(begin, end - begin), items);
      sort_marks(items);
      if (!compositions_.empty()) compose(items);
      write(items, text, begin, end, rewriter.replace(begin, end));
      done = end;
    });
    rewriter.finish();
  }

 private:
  struct Item {
    uint32_t code;
    // How many source characters it accounts for. Hugging Face aligns by these counts, not by
    // where a character came from, and offsets follow it.
    int sources;
  };

  enum Activity : uint8_t { kMoves = 1, kChanges = 2 };

  // Whether a character such as é composes again just as it was, and leaves the one before alone.
  bool recomposes_unchanged(uint32_t code) const {
    if (compositions_.empty()) return false;
    std::vector<Item> items;
    decompose(Utf8(code), items);
    if (items.empty() || active_[items[0].code]) return false;
    sort_marks(items);
    compose(items);
    return items.size() == 1 && items[0].code == code;
  }

  // A mark that composes with nothing, and has no other mark to be sorted with.
  bool is_lone_mark(std::string_view source, size_t begin, size_t end) const {
    const Char first = char_at(source, begin);
    return begin + first.size == end && active_[first.code] == kMoves &&
           (begin == 0 || !decompositions_.has(char_before(source, begin).code));
  }

  static uint64_t pair_of(uint64_t first, uint64_t second) { return first << 32 | second; }

  void decompose(std::string_view run, std::vector<Item>& items) const {
    items.clear();
    for (size_t at = 0; at < run.size();) {
      const auto [code, size] = char_at(run, at);
      at += size;
      if (const uint32_t index = code - kSyllables; index < kSyllableCount) {
        items.push_back({kLeading + index / (kVowelCount * kTrailingCount), 1});
        items.push_back({kVowels + index / kTrailingCount % kVowelCount, 0});
        if (index % kTrailingCount) items.push_back({kTrailing + index % kTrailingCount, 0});
      } else if (decompositions_.has(code)) {
        const std::string_view parts = decompositions_.target(code);
        for (size_t offset = 0; offset < parts.size();) {
          const Char part = char_at(parts, offset);
          items.push_back({part.code, offset == 0});
          offset += part.size;
        }
      } else {
        items.push_back({code, 1});
      }
    }
  }

  void sort_marks(std::vector<Item>& items) const {
    const auto is_starter = [&](Item item) { return classes_[item.code] == 0; };
    const auto by_class = [&](Item a, Item b) { return classes_[a.code] < classes_[b.code]; };
    for (auto begin = items.begin(); begin != items.end();) {
      begin = std::find_if_not(begin, items.end(), is_starter);
      const auto end = std::find_if(begin, items.end(), is_starter);
      if (!std::is_sorted(begin, end, by_class)) std::stable_sort(begin, end, by_class);
      begin = end;
    }
  }

  // Returns 0 if the two do not compose.
  uint32_t compose_pair(uint32_t first, uint32_t second) const {
    if (first - kLeading < kLeadingCount && second - kVowels < kVowelCount) {
      return kSyllables + ((first - kLeading) * kVowelCount + second - kVowels) * kTrailingCount;
    }
    if (first - kSyllables < kSyllableCount && (first - kSyllables) % kTrailingCount == 0 &&
        second - kTrailing - 1 < kTrailingCount - 1) {
      return first + second - kTrailing;
    }
    const auto found = compositions_.find(pair_of(first, second));
    return found == compositions_.end() ? 0 : found->second;
  }

  void compose(std::vector<Item>& items) const {
    size_t kept = 0;
    Item* starter = nullptr;
    for (const Item item : items) {
      const uint8_t own_class = classes_[item.code];
      if (starter && (starter == &items[kept - 1] || classes_[items[kept - 1].code] < own_class)) {
        if (const uint32_t code = compose_pair(starter->code, item.code)) {
          *starter = {code, starter->sources + item.sources};
          continue;
        }
      }
      items[kept++] = item;
      if (own_class == 0) starter = &items[kept - 1];
    }
    items.resize(kept);
  }

  static void write(const std::vector<Item>& items, const Text& source, size_t at, size_t end,
                    Text& result) {
    for (const Item item : items) {
      const bool is_inserted = item.sources == 0 || at == end;
      result.emit(Utf8(item.code), source.origin(is_inserted && at > 0 ? at - 1 : at));
      for (int count = 0; count < item.sources && at < end; ++count) {
        at += char_at(source.view(), at).size;
      }
    }
  }

  CharMap decompositions_;
  CharTable<uint8_t> classes_;
  std::unordered_map<uint64_t, uint32_t> compositions_;
  CharTable<uint8_t> active_;  // may change, move, or compose with the character before
  ByteSet leads_;
};

}  // namespace

std::unique_ptr<Normalizer> make_normal_form(const Fields& fields) {
  return std::make_unique<NormalForm>(fields);
}

}  // namespace tfpp
