#include "regex/sweep.h"

#include <map>
#include <tuple>

namespace tfpp {

std::unique_ptr<Sweep> Sweep::of(const Automaton& automaton) {
  if (automaton.looks_behind() || !automaton.first_bytes() ||
      automaton.class_count() > kMaxClasses) {
    return nullptr;
  }
  return std::make_unique<Sweep>(automaton);
}

Sweep::Sweep(const Automaton& automaton)
    : automaton_(automaton), moves_(automaton.class_count() * kMaxStates) {
  // The automaton's state, which is dead in a gap; whether an attempt has started at this byte; and
  // whether the one before has failed.
  using State = std::tuple<uint32_t, bool, bool>;
  std::vector<State> states;
  std::map<State, size_t> numbers;
  const auto number = [&](State state) {
    if (states.size() < kMaxStates && numbers.emplace(state, states.size()).second) {
      states.push_back(state);
    }
    return numbers.count(state) ? numbers[state] : kMaxStates;
  };
  const auto restart = [&](uint8_t next, bool has_failed) {
    const uint32_t state = automaton.move(automaton.start_after(0), next).state;
    return number({state, state != Automaton::kDead, has_failed});
  };
  // These come first, so that there is room for them. State 0 is a gap.
  number({Automaton::kDead, false, false});
  const uint8_t edge = automaton.edge_class();
  for (uint8_t next = 0; next < edge; ++next) {
    restart(next, false);
    restart(next, true);
    number({std::get<0>(states[restart(next, false)]), false, false});
  }
  for (size_t index = 0; index < states.size(); ++index) {
    const auto [state, has_started, has_failed] = states[index];
    const bool is_gap = state == Automaton::kDead;
    if (is_gap) in_gap_.add(index);
    if (has_started) starting_.add(index);
    if (has_failed) failed_.add(index);
    if (!is_gap && !automaton.move(state, edge).has_matched) fails_at_end_.add(index);
    moves_[edge * kMaxStates + index] = number({state, false, false});
    for (uint8_t next = 0; next < edge; ++next) {
      const Automaton::Move move = automaton.move(state, next);
      const size_t target = move.state == Automaton::kDead
                                ? restart(next, !is_gap && !move.has_matched)
                                : number({move.state, false, false});
      // An attempt that needs one state too many is left to the Matcher.
      moves_[next * kMaxStates + index] = target < kMaxStates ? target : restart(next, true);
    }
  }
  for (uint32_t symbol = 0; symbol < 256; ++symbol) {
    const uint32_t row = symbol < 0x80 || automaton.on_bytes() ? automaton.class_of(symbol)
                         : symbol < kFirstWide                 ? edge
                                                               : symbol - kFirstWide;
    row_of_symbol_[symbol] = row * kMaxStates;
  }
}

void Sweep::run(std::string_view text, Scratch& scratch) const {
  scratch.states.resize(text.size());
  record_states(symbols_of(text, scratch), scratch.states.data());
  const std::string_view states(scratch.states.data(), text.size());
  scratch.starts.mark_padded(states, starting_);
  scratch.gaps.mark_padded(states, in_gap_);
  scratch.failures.mark_padded(states, failed_);
  if (fails_at_end_.has(states.back())) scratch.failures.set(text.size());
  mend(text, scratch);
}

std::string_view Sweep::symbols_of(std::string_view text, Scratch& scratch) const {
  static const ByteSet wide = ByteSet::between(0x80, 0xFF);
  if (automaton_.on_bytes()) return text;
  Marks& marks = scratch.failures;
  marks.mark_padded(text, wide);
  size_t at = marks.next(0, text.size());
  if (at == text.size()) return text;
  scratch.symbols.clear();
  scratch.symbols.append(text.data(), text.size());
  char* const symbols = scratch.symbols.data();
  for (; at < text.size(); at = marks.next(at, text.size())) {
    do {
      const Char found = char_at(text, at);
      symbols[at] = kFirstWide + automaton_.class_of(found.code);
      at += found.size;
    } while (at < text.size() && !is_ascii(text[at]));
  }
  return {symbols, text.size()};
}

void Sweep::record_states(std::string_view symbols, char* states) const {
  const uint8_t* const moves = moves_.data();
  const uint16_t* const rows = row_of_symbol_;
  const auto after = [=](size_t state, uint8_t symbol) { return (moves + rows[symbol])[state]; };
  // Each step waits for a load, so four parts of the text take turns. All start as if in a gap.
  const size_t part = symbols.size() / 4;
  size_t first = 0, second = 0, third = 0, fourth = 0;
  for (size_t at = 0; at < part; ++at) {
    states[at] = first = after(first, symbols[at]);
    states[at + part] = second = after(second, symbols[at + part]);
    states[at + 2 * part] = third = after(third, symbols[at + 2 * part]);
    states[at + 3 * part] = fourth = after(fourth, symbols[at + 3 * part]);
  }
  // Each then runs on into the next, until the two agree.
  for (size_t at = part; at < symbols.size();) {
    const char state = after(at > 0 ? static_cast<uint8_t>(states[at - 1]) : 0, symbols[at]);
    if (at < 4 * part && states[at] == state) {
      at = (1 + (at >= part) + (at >= 2 * part) + (at >= 3 * part)) * part;
    } else {
      states[at++] = state;
    }
  }
}

void Sweep::mend(std::string_view text, Scratch& scratch) const {
  Marks &starts = scratch.starts, &gaps = scratch.gaps;
  Matcher matcher(automaton_, text, scratch.visits);
  const size_t none = text.size() + 1;
  for (size_t at = 0; (at = scratch.failures.next(at + 1, none)) != none;) {
    at = starts.previous(at);
    // The sweep is right again from any place where it, too, began an attempt.
    do {
      const size_t match_end = matcher.match_end(at);
      const bool is_gap = match_end == Matcher::kNone;
      const size_t end = is_gap ? at + automaton_.unit_at(text, at).size : match_end;
      starts.assign(at, end, false);
      gaps.assign(at, end, is_gap);
      if (!is_gap) starts.set(at);
      at = end;
    } while (at < text.size() && !starts.has(at) && !gaps.has(at));
  }
}

}  // namespace tfpp
