// Splitters that start words with a space or a marker, or cut before one.
#include "base/utf8.h"
#include "splitters/splitter.h"

namespace tfpp {
namespace {

std::string read_marker(const Fields& fields) {
  const std::string marker = fields.text("marker");
  check_stored(!marker.empty() && char_at(marker, 0).size == marker.size(),
               "a marker is not one character");
  return marker;
}

// Finds one character, a byte of it at a time.
class CharFinder {
 public:
  explicit CharFinder(std::string_view wanted) {
    for (size_t at = 0; at < wanted.size(); ++at)
      bytes_.push_back(ByteSet::of(wanted.substr(at, 1)));
  }

  size_t size() const { return bytes_.size(); }

  void mark(std::string_view text, Marks& starts, Marks& spare) const {
    starts.mark_padded(text, bytes_[0]);
    for (size_t offset = 1; offset < size(); ++offset) {
      spare.mark_padded(text, bytes_[offset]);
      for (size_t index = 0; index < starts.blocks(); ++index) {
        const uint64_t next_block = index + 1 < spare.blocks() ? spare.block(index + 1) : 0;
        starts.block(index) &= spare.block(index) >> offset | next_block << (64 - offset);
      }
    }
  }

 private:
  std::vector<ByteSet> bytes_;
};

class PrefixSpace : public Splitter {
 public:
  void split(const Words& words, Words& result, SplitterScratch&) const override {
    Text& text = result.rewrite();
    for (const Word word : words.list) {
      const size_t begin = text.size();
      if (words.view(word)[0] != ' ') text.emit(" ", words.text->origin(word.begin));
      text.copy(*words.text, word.begin, word.end);
      result.add(begin, text.size());
    }
  }
};

class Metaspace : public Splitter {
 public:
  explicit Metaspace(const Fields& fields)
      : marker_(read_marker(fields)),
        finder_(marker_),
        prepends_always_(fields.bytes("prepend") == "always"),
        prepends_first_(fields.bytes("prepend") == "first"),
        splits_(fields.flag("split")) {}

  bool needs_origins() const override { return prepends_first_; }

  void split(const Words& words, Words& result, SplitterScratch& scratch) const override {
    const Text& source = *words.text;
    Text& text = result.rewrite();
    if (words.list.empty()) return;
    // Only this part is searched, since added tokens can cut one text into many.
    const std::string_view extent = words.extent();
    Marks &spaces = scratch.marks[0], &markers = scratch.marks[1];
    finder_.mark(extent, markers, spaces);
    spaces.mark_padded(extent, space_);
    const size_t start = words.list[0].begin;
    const auto has_space = [&](Word word) {
      return spaces.next(word.begin - start, word.end - start) < word.end - start;
    };
    if (markers.next(0, extent.size()) == extent.size() &&
        std::none_of(words.list.begin(), words.list.end(), has_space)) {
      return prepend_to_each(words, result, scratch);
    }
    for (const Word word : words.list) {
      const size_t begin = text.size();
      if (prepends(source, word, scratch) && !starts_with_space(words.view(word))) {
        text.emit(marker_, source.origin(word.begin));
      }
      spaces.mark_padded(words.view(word), space_);
      text.copy_marking(source, word.begin, word.end, spaces, marker_);
      const std::string_view marked = text.view().substr(begin);
      if (!splits_) {
        result.add(begin, text.size());
        continue;
      }
      finder_.mark(marked, markers, spaces);
      markers.clear(0);
      markers.set(marked.size());
      result.add_up_to_marks(begin, markers);
    }
  }

 private:
  // For words that an earlier splitter has cut at the spaces.
  void prepend_to_each(const Words& words, Words& result, const SplitterScratch& scratch) const {
    const Text& source = *words.text;
    Text& text = result.rewritten;
    if (text.has_origins || !prepends_always_) {
      for (const Word word : words.list) {
        const size_t begin = text.size();
        if (prepends(source, word, scratch)) text.emit(marker_, source.origin(word.begin));
        text.copy(source, word.begin, word.end);
        result.add(begin, text.size());
      }
      return;
    }
    const size_t count = words.list.size();
    const uint32_t marker = load<uint32_t>((marker_ + "   ").data()), marker_size = marker_.size();
    char* const target = text.bytes.room(words.extent().size() + count * marker_size);
    const char* const bytes = source.bytes.data();
    Word* next = result.list.room(count);
    uint32_t end = 0;
    for (const Word word : words.list) {
      std::memcpy(target + end, &marker, sizeof marker);
      copy_padded(target + end + marker_size, bytes + word.begin, word.end - word.begin);
      *next++ = {end, end + marker_size + word.end - word.begin};
      end = next[-1].end;
    }
    result.list.set_end(next);
    text.bytes.set_end(target + end);
  }

  bool prepends(const Text& source, Word word, const SplitterScratch& scratch) const {
    if (!prepends_first_) return prepends_always_;
    return source.has_origins ? source.origin(word.begin).begin == 0
                              : scratch.starts_text && word.begin == 0;
  }

  bool starts_with_space(std::string_view word) const {
    return word[0] == ' ' || has_at(word, 0, marker_);
  }

  std::string marker_;
  CharFinder finder_;
  ByteSet space_ = ByteSet::of(" ");
  bool prepends_always_, prepends_first_, splits_;
};

class SplitBeforeMarker : public Splitter {
 public:
  explicit SplitBeforeMarker(const Fields& fields)
      : joining_(ByteSet::of(fields.bytes("joining_bytes"))),
        joins_markers_(fields.flag("joins_markers")),
        counts_words_(fields.flag("counts_words")),
        marker_(read_marker(fields)) {}

  bool counts_words() const override { return counts_words_; }

  void split(const Words& words, Words& result, SplitterScratch& scratch) const override {
    for (const Word word : words.list) {
      const std::string_view text = words.view(word);
      Marks &ends = scratch.marks[0], &joining = scratch.marks[1];
      marker_.mark(text, ends, joining);
      joining.mark_padded(text, joining_);
      MaskShifter previous_joining;
      uint64_t earlier_markers = 0;
      for (size_t index = 0; index < ends.blocks(); ++index) {
        const uint64_t markers = ends.block(index);
        const uint64_t after_marker =
            markers << marker_.size() |
            std::exchange(earlier_markers, markers) >> (64 - marker_.size());
        ends.block(index) &=
            ~previous_joining(joining.block(index)) & ~(joins_markers_ ? after_marker : 0);
      }
      ends.clear(0);
      ends.set(text.size());
      result.add_up_to_marks(word.begin, ends);
    }
  }

 private:
  ByteSet joining_;
  bool joins_markers_, counts_words_;
  CharFinder marker_;
};

}  // namespace

std::unique_ptr<Splitter> make_prefix_space(const Fields&) {
  return std::make_unique<PrefixSpace>();
}
std::unique_ptr<Splitter> make_metaspace(const Fields& fields) {
  return std::make_unique<Metaspace>(fields);
}
std::unique_ptr<Splitter> make_split_before_marker(const Fields& fields) {
  return std::make_unique<SplitBeforeMarker>(fields);
}

}  // namespace tfpp
