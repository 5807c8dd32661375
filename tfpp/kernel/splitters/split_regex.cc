// Splitting at the matches of a compiled pattern.
#include "splitters/splitter.h"

namespace tfpp {
namespace {

enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior behavior_named(std::string_view name) {
  const std::string_view names[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                    "Contiguous"};
  const auto found = std::find(std::begin(names), std::end(names), name);
  check_stored(found != std::end(names), "a split has an unknown behavior");
  return static_cast<Behavior>(found - names);
}

// Makes words of the parts of a text, each a delimiter or not, as they come.
class WordMaker {
 public:
  WordMaker(Behavior behavior, size_t start, Words& result)
      : behavior_(behavior), begin_(start), end_(start), result_(result) {}

  size_t end() const { return end_; }

  void add_up_to(size_t end, bool is_delimiter) {
    if (!joins_previous(is_delimiter)) result_.add(std::exchange(begin_, end_), end_);
    end_ = end;
    if (behavior_ == Behavior::kRemoved && is_delimiter) begin_ = end;
    follows_delimiter_ = is_delimiter;
  }

  void finish() { result_.add(begin_, end_); }

 private:
  bool joins_previous(bool is_delimiter) const {
    if (is_delimiter == follows_delimiter_) return behavior_ == Behavior::kContiguous;
    return behavior_ == (is_delimiter ? Behavior::kMergedWithPrevious : Behavior::kMergedWithNext);
  }

  const Behavior behavior_;
  size_t begin_, end_;
  Words& result_;
  bool follows_delimiter_ = false;
};

class SplitRegex : public Splitter {
 public:
  explicit SplitRegex(const Fields& fields)
      : automaton_(fields.under("automaton"), fields.flag("on_bytes")),
        sweep_(Sweep::of(automaton_)),
        behavior_(behavior_named(fields.bytes("behavior"))),
        inverts_(fields.flag("invert")) {}

  void split(const Words& words, Words& result, SplitterScratch& scratch) const override {
    if (words.list.empty()) return;
    const Marks* const firsts = rare_first_bytes(words.stretch(), scratch.marks[0]);
    for (const Word word : words.list) {
      const std::string_view text = words.view(word);
      Matcher matcher(automaton_, text, scratch.sweep.visits);
      if (firsts) {
        const size_t offset = word.begin - words.list[0].begin;
        split_at_matches(word, result,
                         [&](auto visit) { matcher.for_each(*firsts, offset, visit); });
      } else if (sweep_ && text.size() >= Sweep::kLeastBytes) {
        split_by_sweep(text, word.begin, result, scratch.sweep);
      } else {
        split_at_matches(word, result, [&](auto visit) { matcher.for_each(visit); });
      }
    }
  }

 private:
  // Marks where matches can start, or returns null if that is at too many places to try each.
  const Marks* rare_first_bytes(std::string_view text, Marks& marks) const {
    const auto& bytes = automaton_.first_bytes();
    if (!bytes || bytes->has('e')) return nullptr;
    marks.mark_padded(text, *bytes);
    return !sweep_ || marks.count() < text.size() / 8 ? &marks : nullptr;
  }

  template <typename ForEachMatch>
  void split_at_matches(Word word, Words& result, ForEachMatch for_each_match) const {
    WordMaker maker(behavior_, word.begin, result);
    const auto add_gap_up_to = [&](size_t end) {
      if (maker.end() < end) maker.add_up_to(end, inverts_);
    };
    for_each_match([&](size_t begin, size_t end) {
      add_gap_up_to(word.begin + begin);
      maker.add_up_to(word.begin + end, !inverts_);
    });
    add_gap_up_to(word.end);
    maker.finish();
  }

  void split_by_sweep(std::string_view text, size_t start, Words& result,
                      Sweep::Scratch& scratch) const {
    sweep_->run(text, scratch);
    Marks &ends = scratch.starts, &gaps = scratch.gaps;
    Previous previous_gap;
    uint64_t any_gap = 0;
    for (size_t index = 0; index < ends.blocks(); ++index) {
      ends.block(index) |= gaps.block(index) ^ previous_gap(gaps.block(index));
      any_gap |= gaps.block(index);
    }
    ends.clear(0);
    ends.set(text.size());
    if (behavior_ == Behavior::kIsolated ||
        (behavior_ == Behavior::kRemoved && inverts_ && !any_gap)) {
      return result.add_up_to_marks(start, ends);
    }
    WordMaker maker(behavior_, start, result);
    ends.for_each([&](size_t end) { maker.add_up_to(start + end, gaps.has(end - 1) == inverts_); });
    maker.finish();
  }

  Automaton automaton_;
  std::unique_ptr<Sweep> sweep_;
  Behavior behavior_;
  bool inverts_;
};

}  // namespace

std::unique_ptr<Splitter> make_split_regex(const Fields& fields) {
  return std::make_unique<SplitRegex>(fields);
}

}  // namespace tfpp
