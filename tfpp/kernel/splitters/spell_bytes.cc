// Writes each byte as a printable character, as Hugging Face's ByteLevel pre-tokenizer does.
#include "splitters/splitter.h"

namespace tfpp {
namespace {

class SpellBytes : public Splitter {
 public:
  SpellBytes() {
    for (uint32_t byte = 0, next_other = 0x100; byte < 0x100; ++byte) {
      const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      spellings_.emplace_back(is_printable ? byte : next_other++);
    }
  }

  bool spells_bytes() const override { return true; }

  void split(const Words& words, Words& result, SplitterScratch&) const override {
    Text& text = result.rewrite();
    for (const Word word : words.list) {
      const size_t begin = text.size();
      for (size_t at = word.begin; at < word.end; ++at) {
        text.emit(spellings_[static_cast<uint8_t>(words.text->bytes[at])], words.text->origin(at));
      }
      result.add(begin, text.size());
    }
  }

 private:
  std::vector<Utf8> spellings_;
};

}  // namespace

std::unique_ptr<Splitter> make_spell_bytes(const Fields&) { return std::make_unique<SpellBytes>(); }

}  // namespace tfpp
