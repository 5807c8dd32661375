#include "regex/sweep.h"

#include <map>
#include <tuple>

namespace tfpp {

class Sweep::Builder {
 public:
  explicit Builder(const Automaton& automaton) : automaton_(automaton) {
    for (uint32_t state = 0; state < automaton.state_count(); ++state) {
      live_at_end_.push_back(automaton.move(state, automaton.edge_class()).has_matched);
    }
    // State 0 of each pass is that at the edge of a word.
    backward_states_({live_at_end_, {}, false});
    forward_states_({Automaton::kDead, false, false, true});
  }

  // Returns false if either pass needs too many states.
  bool build(Sweep& sweep) {
    std::vector<std::vector<uint8_t>> backward, forward;  // by state, then symbol
    for (size_t state = 0; state < backward_states_.values.size(); ++state) {
      const States live = std::get<0>(backward_states_.values[state]);
      std::vector<uint8_t>& row = backward.emplace_back(symbol_of(automaton_.edge_class()));
      row[kLaterByte] = backward_states_({live, {}, false});
      for (uint8_t next = 0; next < automaton_.edge_class(); ++next) {
        row[symbol_of(next)] = backward_states_(step_backward(next, live, false));
        row[as_last(symbol_of(next))] = backward_states_(step_backward(next, live_at_end_, true));
      }
      if (backward_states_.values.size() > kMaxCount) return false;
    }
    for (size_t state = 0; state < forward_states_.values.size(); ++state) {
      const ForwardState current = forward_states_.values[state];
      if (std::get<1>(current)) sweep.starting_.add(state);
      if (std::get<2>(current)) sweep.in_gap_.add(state);
      std::vector<uint8_t>& row = forward.emplace_back();
      for (const BackwardState& ahead : backward_states_.values) {
        row.push_back(forward_states_(step_forward(current, ahead)));
      }
      if (forward_states_.values.size() > kMaxCount) return false;
    }
    sweep.backward_ = ByteMachine<true>(backward);
    sweep.forward_ = ByteMachine<false>(forward);
    return true;
  }

 private:
  // Gives each distinct value a number, in the order in which they come.
  template <typename Value>
  struct Numbering {
    size_t operator()(const Value& value) {
      const auto [place, is_new] = numbers.emplace(value, values.size());
      if (is_new) values.push_back(value);
      return place->second;
    }

    std::map<Value, size_t> numbers;
    std::vector<Value> values;
  };

  using States = std::vector<bool>;
  // A state of the first pass, which tells the second all that it needs of a byte:
  // - the states from which a match is reached here or later;
  // - where each state goes, which is kDead unless that state is live, or nothing for the later
  //   bytes of a character;
  // - whether a word ends with this character.
  using BackwardState = std::tuple<States, std::vector<uint16_t>, bool>;
  // A state of the second pass: the automaton's state, whether a match or gap starts at this byte,
  // whether the byte is in a gap, and whether its character ends a word.
  using ForwardState = std::tuple<uint32_t, bool, bool, bool>;

  BackwardState step_backward(uint8_t next, const States& live_after, bool ends_word) const {
    States live;
    std::vector<uint16_t> targets;
    for (uint32_t state = 0; state < automaton_.state_count(); ++state) {
      const Automaton::Move move = automaton_.move(state, next);
      live.push_back(move.has_matched || live_after[move.state]);
      targets.push_back(live_after[move.state] ? move.state : Automaton::kDead);
    }
    return {live, targets, ends_word};
  }

  ForwardState step_forward(ForwardState current, const BackwardState& ahead) const {
    const auto [state, has_started, was_in_gap, follows_word] = current;
    const auto& [live, targets, ends_word] = ahead;
    if (targets.empty()) return {state, false, was_in_gap, follows_word};
    const bool goes_on = targets[state] != Automaton::kDead;
    const uint32_t target = targets[goes_on ? state : automaton_.start_after(0)];
    const bool is_in_gap = target == Automaton::kDead;
    const bool starts = is_in_gap ? !was_in_gap || follows_word : !goes_on;
    return {ends_word ? Automaton::kDead : target, starts, is_in_gap, ends_word};
  }

  const Automaton& automaton_;
  States live_at_end_;
  Numbering<BackwardState> backward_states_;
  Numbering<ForwardState> forward_states_;
};

std::unique_ptr<Sweep> Sweep::of(const Automaton& automaton) {
  if (automaton.looks_behind() || !automaton.first_bytes() ||
      2 * automaton.class_count() > kMaxCount || automaton.state_count() > kMaxCount) {
    return nullptr;
  }
  std::unique_ptr<Sweep> sweep(new Sweep(automaton));
  for (uint32_t byte = 0; byte < 0x80; ++byte) {
    sweep->ascii_symbols_.bytes[byte] = symbol_of(automaton.class_of(byte));
  }
  return Builder(automaton).build(*sweep) ? std::move(sweep) : nullptr;
}

void Sweep::run(const Words& words, Scratch& scratch) const {
  const size_t size = words.extent().size();
  write_symbols(words, scratch);
  if (size % 2 == 1) scratch.symbols.push(kLaterByte);
  scratch.backward_states.resize(scratch.symbols.size());
  backward_.run(scratch.symbols.data(), scratch.symbols.size(), scratch.backward_states.data());
  uint8_t* const states = scratch.symbols.data();  // The symbols are no longer needed.
  forward_.run(scratch.backward_states.data(), scratch.backward_states.size(), states);
  scratch.starts.mark_padded({reinterpret_cast<char*>(states), size}, starting_);
  scratch.gaps.mark_padded({reinterpret_cast<char*>(states), size}, in_gap_);
}

void Sweep::write_symbols(const Words& words, Scratch& scratch) const {
  static const ByteSet beyond_ascii = ByteSet::between(0x80, 0xFF);
  const std::string_view text = words.extent();
  scratch.symbols.resize(text.size());
  uint8_t* const symbols = scratch.symbols.data();
  ascii_symbols_.apply(text, symbols);
  Marks& wide = scratch.gaps;
  wide.mark_padded(text, beyond_ascii);
  const size_t start = words.list[0].begin;
  size_t at = wide.next(0, text.size()), done = 0;
  for (const Word word : words.list) {
    const size_t begin = word.begin - start, end = word.end - start;
    if (begin > done) {
      // What lies between two words ends like a word, so that no match runs on from there.
      symbols[begin - 1] = as_last(symbol_of(0));
      if (at < begin) at = wide.next(begin, text.size());
    }
    for (; at < end; at = wide.next(at, text.size())) {
      do {
        const Char found = automaton_.unit_at({text.data(), end}, at);
        symbols[at] = symbol_of(automaton_.class_of(found.code));
        at += found.size;
      } while (at < end && !is_ascii(text[at]));
    }
    size_t last = end - 1;
    while (symbols[last] == kLaterByte) --last;
    symbols[last] = as_last(symbols[last]);
    done = end;
  }
}

}  // namespace tfpp
