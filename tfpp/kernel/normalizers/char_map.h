// Replaces characters one by one, as lower-casing does. `fuse` also combines a chain of such
// normalizers, such as BERT's, into one map, so that the text is read only once.
#pragma once

#include <string>

#include "base/char_table.h"
#include "normalizers/normalizer.h"

namespace tfpp {

// A map from single characters to the strings that replace them.
class CharMap {
 public:
  CharMap() = default;
  // Reads the fields "sources" and "targets".
  explicit CharMap(const Fields& fields);

  void set(uint32_t code, std::string_view target);
  // Makes `apply` give up at this character.
  void set_refused(uint32_t code);

  bool has(uint32_t code) const { return entries_[code] != 0; }
  std::string_view target(uint32_t code) const { return target_of(entries_[code]); }

  template <typename Visit>
  void for_each(Visit visit) const {
    entries_.for_each(visit);
  }

  // Returns false, leaving `text` partly mapped, if it holds a refused character.
  bool apply(Text& text, NormalizerScratch& scratch) const;

 private:
  // An entry is a position in `targets_`, then a size.
  static constexpr int kSizeBits = 8;
  static constexpr uint32_t kRefused = 1;

  std::string_view target_of(uint32_t entry) const {
    return {targets_.data() + (entry >> kSizeBits), entry & ((1 << kSizeBits) - 1)};
  }

  CharTable<uint32_t> entries_;
  std::string targets_ = " ";  // No target starts at 0, which leaves those entries free.
  ByteSet leads_;
};

// A normalizer that maps each character on its own, apart from sorting marks.
class PerCharNormalizer : public Normalizer {
 public:
  virtual bool is_per_char() const { return true; }
  // Adds the characters that it changes or moves.
  virtual void add_affected(CharTable<uint8_t>& chars) const = 0;
  virtual bool moves(uint32_t /*code*/) const { return false; }
};

// One map that does the work of all `normalizers`, or null if they are not all per character. It
// refuses the few characters whose result depends on their neighbours.
std::unique_ptr<CharMap> fuse(const std::vector<std::unique_ptr<Normalizer>>& normalizers);

}  // namespace tfpp
