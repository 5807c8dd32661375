#include "regex/automaton.h"

#include "base/error.h"

namespace tfpp {

Automaton::Automaton(const Fields& fields, bool on_bytes) : on_bytes_(on_bytes) {
  // tokenizers/patterns/compiler.py has the same limits.
  constexpr size_t kMaxStates = 4096, kMaxClasses = 255;
  const size_t class_count = fields.bytes("starts").size() / sizeof(int32_t);
  check_stored(2 <= class_count && class_count <= kMaxClasses, "a pattern's classes are wrong");
  const size_t states = fields.bytes("transitions").size() / sizeof(int32_t) / class_count;
  starts_ = fields.ints("starts", 0, states);
  looks_behind_ = size_t(std::count(starts_.begin(), starts_.end(), starts_[0])) != class_count;

  const auto transitions = fields.ints("transitions", 0, 2 * states);
  check_stored(states <= kMaxStates && transitions.size() == states * class_count,
               "a pattern's states are wrong");
  while (size_t{1} << class_bits_ < class_count) ++class_bits_;
  transitions_.resize(states << class_bits_);
  for (size_t state = kDead + 1; state < states; ++state) {
    std::copy_n(&transitions[state * class_count], class_count,
                &transitions_[state << class_bits_]);
  }

  auto bounds = fields.ints("bounds", 0, kInvalidCode + 1);
  const auto classes = fields.ints("classes", 0, edge_class());
  check_stored(!bounds.empty() && bounds[0] == 0 && bounds.size() == classes.size() &&
                   std::is_sorted(bounds.begin(), bounds.end()),
               "a pattern's characters are out of order");
  usual_class_ = classes.back();
  for (size_t run = 0; run + 1 < bounds.size(); ++run) {
    if (classes[run] == usual_class_) continue;
    for (int32_t code = bounds[run]; code < bounds[run + 1]; ++code) {
      classes_.at(code) = classes[run] ^ usual_class_;
    }
  }
  bounds.push_back(kInvalidCode + 1);
  find_first_bytes(bounds, classes);
}

void Automaton::find_first_bytes(const std::vector<int32_t>& bounds,
                                 const std::vector<int32_t>& classes) {
  std::vector<bool> starts_match(class_count());
  for (const int32_t start : starts_) {
    for (uint32_t next = 0; next < class_count(); ++next) {
      if (move(start, next).has_matched) return;
      if (move(start, next).state != kDead) starts_match[next] = true;
    }
  }
  ByteSet bytes;
  for (size_t run = 0; run < classes.size(); ++run) {
    if (!starts_match[classes[run]] || bounds[run] == bounds[run + 1]) continue;
    const uint32_t first = bounds[run], last = bounds[run + 1] - 1;
    for (uint32_t byte = 0; byte < 256; ++byte) {
      const bool is_lead = on_bytes_ ? first <= byte && byte <= last
                                     : Utf8(first).lead() <= byte && byte <= Utf8(last).lead() &&
                                           !is_continuation(byte);
      if (is_lead || (!on_bytes_ && last == kInvalidCode && byte >= 0x80)) bytes.add(byte);
    }
  }
  first_bytes_ = bytes;
}

void Matcher::start_recording_visits() {
  // With places as far apart as there are states, the record takes a bit for each byte of text.
  while (size_t{1} << spacing_bits_ < automaton_.state_count()) ++spacing_bits_;
  visits_.clear();
  visits_.fill(0, (text_.size() + (size_t{1} << spacing_bits_)) / 64 + 1);
}

bool Matcher::was_visited(size_t at, uint32_t state) {
  const size_t index = at >> spacing_bits_ << spacing_bits_ | state;
  const uint64_t bit = uint64_t{1} << index % 64;
  return std::exchange(visits_[index / 64], visits_[index / 64] | bit) & bit;
}

}  // namespace tfpp
