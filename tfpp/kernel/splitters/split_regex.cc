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
    if (const Marks* const firsts = rare_first_bytes(words.extent(), scratch.marks[0])) {
      return split_at_first_bytes(words, *firsts, result, scratch);
    }
    if (sweep_ && words.extent().size() >= Sweep::kMinBytes) {
      return split_by_sweep(words, result, scratch.sweep);
    }
    for (const Word word : words.list) {
      Matcher matcher(automaton_, words.view(word), scratch.visits);
      split_at_matches(word, result, [&](auto visit) { matcher.for_each(visit); });
    }
  }

 private:
  // Marks where matches can start, or returns null if that is at too many places to try each.
  const Marks* rare_first_bytes(std::string_view text, Marks& marks) const {
    const auto& bytes = automaton_.first_bytes();
    if (!bytes || bytes->has('e')) return nullptr;
    marks.mark_padded(text, *bytes);
    return !sweep_ || marks.count() < text.size() / 32 ? &marks : nullptr;
  }

  void split_at_first_bytes(const Words& words, const Marks& firsts, Words& result,
                            SplitterScratch& scratch) const {
    const size_t start = words.list[0].begin, size = words.extent().size();
    const bool keeps_gaps = !(behavior_ == Behavior::kRemoved && inverts_);
    size_t next_first = firsts.next(0, size);
    for (const Word word : words.list) {
      if (start + next_first >= word.end) {
        if (keeps_gaps) result.list.push(word);
        continue;
      }
      Matcher matcher(automaton_, words.view(word), scratch.visits);
      split_at_matches(word, result,
                       [&](auto visit) { matcher.for_each(firsts, word.begin - start, visit); });
      next_first = firsts.next(word.end - start, size);
    }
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

  void split_by_sweep(const Words& words, Words& result, Sweep::Scratch& scratch) const {
    sweep_->run(words, scratch);
    const size_t start = words.list[0].begin, size = words.extent().size();
    Marks &ends = scratch.starts, &gaps = scratch.gaps;
    ends.clear(0);
    ends.set(size);
    const bool keeps_all =
        behavior_ == Behavior::kIsolated ||
        (behavior_ == Behavior::kRemoved && inverts_ && gaps.next(0, size) == size);
    if (keeps_all && !words.has_gaps()) return result.add_up_to_marks(start, ends);
    for (const Word word : words.list) {
      WordMaker maker(behavior_, word.begin, result);
      for (size_t at = word.begin - start; start + at < word.end;) {
        const bool is_delimiter = gaps.has(at) == inverts_;
        at = ends.next(at + 1, word.end - start);
        maker.add_up_to(start + at, is_delimiter);
      }
      maker.finish();
    }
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
