// Splitters that start words with a space or a marker, or cut before one.
#include "base/utf8.h"
#include "splitters/splitter.h"

namespace tfpp {
namespace {

std::string marker_of(const Fields& fields) {
  const std::string marker = fields.text("marker");
  check_stored(!marker.empty(), "a marker is empty");
  return marker;
}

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
      : marker_(marker_of(fields)),
        stops_(ByteSet::of(std::string{' ', marker_[0]})),
        prepends_always_(fields.bytes("prepend") == "always"),
        prepends_first_(fields.bytes("prepend") == "first"),
        splits_(fields.flag("split")) {}

  bool needs_origins() const override { return prepends_first_; }

  void split(const Words& words, Words& result, SplitterScratch& scratch) const override {
    const Text& source = *words.text;
    Text& text = result.rewrite();
    Marks& stops = scratch.marks[0];
    if (words.list.empty()) return;
    // Only this stretch is marked, since added tokens can cut one text into many.
    const size_t offset = words.list[0].begin;
    stops.mark_padded(words.view({words.list[0].begin, words.list.back().end}), stops_);
    for (const Word word : words.list) {
      const std::string_view bytes = source.view().substr(0, word.end);
      size_t begin = text.size();
      if (prepends(source, word, scratch) && space_size(bytes, word.begin) == 0) {
        text.emit(marker_, source.origin(word.begin));
      }
      size_t copied = word.begin;
      for (size_t at = copied;
           (at = stops.next(at - offset, word.end - offset) + offset) < word.end;) {
        const size_t size = space_size(bytes, at);
        if (size > 0) {
          text.copy(source, copied, at);
          if (splits_) result.add(std::exchange(begin, text.size()), text.size());
          text.emit(marker_, source.origin(at));
          copied = at + size;
        }
        at += std::max<size_t>(size, 1);
      }
      text.copy(source, copied, word.end);
      result.add(begin, text.size());
    }
  }

 private:
  bool prepends(const Text& source, Word word, const SplitterScratch& scratch) const {
    if (!prepends_first_) return prepends_always_;
    return source.tracks ? source.origin(word.begin).begin == 0
                         : scratch.starts_text && word.begin == 0;
  }

  // The size of the space or marker at `at`, or 0.
  size_t space_size(std::string_view text, size_t at) const {
    return text[at] == ' ' ? 1 : has_at(text, at, marker_) ? marker_.size() : 0;
  }

  std::string marker_;
  ByteSet stops_;
  bool prepends_always_, prepends_first_, splits_;
};

class SplitBeforeMarker : public Splitter {
 public:
  explicit SplitBeforeMarker(const Fields& fields)
      : marker_(marker_of(fields)),
        lead_(ByteSet::of(marker_.substr(0, 1))),
        joining_(ByteSet::of(fields.bytes("joining_bytes"))),
        joins_markers_(fields.flag("joins_markers")),
        counts_words_(fields.flag("counts_words")) {}

  bool counts_words() const override { return counts_words_; }

  void split(const Words& words, Words& result, SplitterScratch& scratch) const override {
    for (const Word word : words.list) {
      const std::string_view text = words.view(word);
      scratch.marks[0].mark_padded(text, lead_);
      size_t begin = word.begin;
      scratch.marks[0].for_each([&](size_t at) {
        if (at > 0 && has_at(text, at, marker_) && !joins(text, at)) {
          result.add(begin, word.begin + at);
          begin = word.begin + at;
        }
      });
      result.add(begin, word.end);
    }
  }

 private:
  bool joins(std::string_view text, size_t at) const {
    return joining_.has(text[at - 1]) ||
           (joins_markers_ && at >= marker_.size() && has_at(text, at - marker_.size(), marker_));
  }

  std::string marker_;
  ByteSet lead_, joining_;
  bool joins_markers_, counts_words_;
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
