#include "normalizers/char_map.h"

namespace tfpp {

CharMap::CharMap(const Fields& fields) {
  const auto sources = fields.ints("sources", 0, kInvalidCode);
  const auto targets = fields.strings("targets");
  check_stored(sources.size() == targets.size(), "a character map is uneven");
  for (size_t index = 0; index < sources.size(); ++index) set(sources[index], targets[index]);
}

void CharMap::set(uint32_t code, std::string_view target) {
  check_stored(target.size() < 1 << kSizeBits && targets_.size() < 1 << (32 - kSizeBits),
               "a character map is too large");
  entries_.at(code) = targets_.size() << kSizeBits | target.size();
  targets_ += target;
  leads_.add(Utf8(code).lead());
}

void CharMap::set_refused(uint32_t code) {
  entries_.at(code) = kRefused;
  leads_.add(Utf8(code).lead());
}

bool CharMap::apply(Text& text, NormalizerScratch& scratch) const {
  const std::string_view source = text.view();
  scratch.marks.mark_padded(source, leads_);
  Rewriter rewriter(text, scratch.spare);
  bool is_refused = false;
  scratch.marks.for_each([&](size_t at) {
    const Char found = char_at(source, at);
    const uint32_t entry = entries_[found.code];
    is_refused |= entry == kRefused;
    if (entry <= kRefused) return;
    const std::string_view target = target_of(entry);
    if (target.size() == found.size) {
      for (const char byte : target) text.bytes[at++] = byte;
    } else {
      rewriter.replace(at, at + found.size).emit(target, text.origin(at));
    }
  });
  rewriter.finish();
  return !is_refused;
}

namespace {

class MapChars : public PerCharNormalizer {
 public:
  explicit MapChars(const Fields& fields) : map_(fields) {
    char_set(fields.ranges("removed")).for_each([&](uint32_t code) { map_.set(code, ""); });
    char_set(fields.ranges("spaced")).for_each([&](uint32_t code) {
      map_.set(code, " " + std::string(Utf8(code)) + " ");
    });
  }

  void apply(Text& text, NormalizerScratch& scratch) const override { map_.apply(text, scratch); }

  void add_affected(CharTable<uint8_t>& chars) const override {
    map_.for_each([&](uint32_t code) { chars.at(code) = 1; });
  }

 private:
  CharMap map_;
};

}  // namespace

std::unique_ptr<Normalizer> make_map_chars(const Fields& fields) {
  return std::make_unique<MapChars>(fields);
}

std::unique_ptr<CharMap> fuse(const std::vector<std::unique_ptr<Normalizer>>& normalizers) {
  if (normalizers.size() < 2) return nullptr;
  std::vector<const PerCharNormalizer*> steps;
  CharTable<uint8_t> affected;
  for (const auto& normalizer : normalizers) {
    const auto* step = dynamic_cast<const PerCharNormalizer*>(normalizer.get());
    if (step == nullptr || !step->is_per_char()) return nullptr;
    step->add_affected(affected);
    steps.push_back(step);
  }
  auto fused = std::make_unique<CharMap>();
  Text text;
  NormalizerScratch scratch;
  affected.for_each([&](uint32_t code) {
    text.reset(false);
    text.emit(Utf8(code), {});
    // A result that outgrows this is left to the steps themselves.
    constexpr size_t kLongest = 64;
    for (const auto* step : steps) {
      if (text.size() > 0 && text.size() <= kLongest) step->apply(text, scratch);
    }
    bool is_refused = text.size() > kLongest;
    for (size_t at = 0; at < text.size() && !is_refused;) {
      const Char result = char_at(text.view(), at);
      for (const auto* step : steps) is_refused |= step->moves(result.code);
      at += result.size;
    }
    if (is_refused) {
      fused->set_refused(code);
    } else {
      fused->set(code, text.view());
    }
  });
  return fused;
}

}  // namespace tfpp
