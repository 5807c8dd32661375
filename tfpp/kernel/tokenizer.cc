#include "tokenizer.h"

#include <map>

namespace tfpp {
namespace {

// A job of this size is worth the milliseconds that it takes to cache the vocabulary's own words.
constexpr size_t kLongJobBytes = 1 << 17, kMaxLikelyWords = 1 << 16;

template <typename Step>
using Makers = std::map<std::string_view, std::unique_ptr<Step> (*)(const Fields&)>;

template <typename Step>
std::unique_ptr<Step> make_step(const Fields& fields, const Makers<Step>& makers) {
  const auto maker = makers.find(fields.bytes("kind"));
  check_stored(maker != makers.end(), "it has a step of an unknown kind");
  return maker->second(fields);
}

template <typename Step>
std::vector<std::unique_ptr<Step>> make_steps(const std::vector<Fields>& list,
                                              const Makers<Step>& makers) {
  std::vector<std::unique_ptr<Step>> steps;
  for (const Fields& fields : list) steps.push_back(make_step(fields, makers));
  return steps;
}

// The first space from `at` on that stands between two ASCII letters, or the end.
size_t next_cut(std::string_view text, size_t at) {
  for (; (at = text.find(' ', at)) < text.size() - 1; ++at) {
    if (is_ascii_letter(text[at - 1]) && is_ascii_letter(text[at + 1])) return at;
  }
  return text.size();
}

// How often `unit` repeats at the start of `text`, and at its end.
std::pair<int32_t, int32_t> count_at_ends(std::string_view text, std::string_view unit) {
  size_t leading = 0, trailing = 0;
  const size_t most = text.size() / unit.size();
  while (leading < most && has_at(text, leading * unit.size(), unit)) ++leading;
  while (trailing < most && has_at(text, text.size() - (trailing + 1) * unit.size(), unit)) {
    ++trailing;
  }
  return {leading, trailing};
}

}  // namespace

// One text on its way through added tokens, normalizers, splitters and the model.
class Tokenizer::Pass {
 public:
  Pass(const Tokenizer& tokenizer, const Options& options, Workspace& workspace)
      : tokenizer_(tokenizer),
        options_(options),
        cache_(workspace.cache),
        scratch_(workspace.scratch),
        results_(workspace.results),
        tracks_(options.with_offsets || tokenizer.needs_origins_) {}

  void run(std::string_view text) {
    if (!tokenizer_.model_->takes_any_bytes()) text = repair_utf8(text, scratch_.repaired);
    tokenizer_.raw_tokens_.split(
        text, options_.parse_special, scratch_.raw_marks,
        [&](size_t begin, size_t end) { add_stretch(text.substr(begin, end - begin), begin == 0); },
        [&](AddedTokens::Match match) {
          const std::string_view matched = text.substr(match.begin, match.end - match.begin);
          const int32_t begin = chars_done_;
          if (tracks_) chars_done_ += count_chars(matched);
          add_token(match.id, matched, {begin, chars_done_});
        });
  }

 private:
  void add_stretch(std::string_view raw, bool starts_text) {
    Text& text = scratch_.text;
    scratch_.normalizer.first_char = chars_done_;
    load_text(raw);
    const CharMap* fused = tracks_ ? nullptr : tokenizer_.fused_normalizers_.get();
    if (!(fused && fused->apply(text, scratch_.normalizer))) {
      if (fused) load_text(raw);
      for (const auto& normalizer : tokenizer_.normalizers_) {
        normalizer->apply(text, scratch_.normalizer);
      }
    }
    scratch_.splitter.starts_text = starts_text;
    tokenizer_.normalized_tokens_.split(
        text.view(), options_.parse_special, scratch_.normalized_marks,
        [&](size_t begin, size_t end) {
          const size_t start = results_.ids.size();
          add_words(split(begin, end));
          if (tokenizer_.lacks_unknown_) refuse_unknown(start);
        },
        [&](AddedTokens::Match match) {
          add_token(match.id, text.view().substr(match.begin, match.end - match.begin),
                    {text.origin(match.begin).begin, text.origin(match.end - 1).end});
        });
  }

  void load_text(std::string_view raw) {
    Text& text = scratch_.text;
    text.reset(tracks_);
    text.bytes.append(raw.data(), raw.size());
    for (size_t at = 0; tracks_ && at < raw.size(); ++chars_done_) {
      const size_t size = char_at(raw, at).size;
      text.origins.fill({chars_done_, chars_done_ + 1}, size);
      at += size;
    }
  }

  const Words& split(size_t begin, size_t end) {
    scratch_.stages.resize(tokenizer_.splitters_.size() + 1);
    Words* words = scratch_.stages.data();
    words->text = &scratch_.text;
    words->list.clear();
    words->add(begin, end);
    for (const auto& splitter : tokenizer_.splitters_) {
      if (options_.with_offsets && !splitter->counts_words()) continue;
      Words& result = words[1];
      result.text = words->text;
      result.list.clear();
      splitter->split(*words, result, scratch_.splitter);
      words = &result;
    }
    return *words;
  }

  void add_words(const Words& words) {
    scratch_.model.running_score = 0;
    if (!options_.with_offsets) {
      return tokenizer_.model_->encode_all(words, cache_, scratch_.model, results_.ids);
    }
    for (const Word word : words.list) {
      const std::string_view bytes = words.view(word);
      const Span* origins = &words.text->origins[word.begin];
      tokenizer_.model_->encode(bytes, scratch_.model);
      for (const Piece piece : scratch_.model.pieces) {
        // A model's token spells other whitespace in characters that are not trimmed.
        const std::string_view spelled = bytes.substr(piece.begin, piece.end - piece.begin);
        const auto [leading, trailing] = count_at_ends(spelled, tokenizer_.space_);
        add(piece.id, {origins[piece.begin].begin, origins[piece.end - 1].end}, leading, trailing);
      }
      ++word_id_;
    }
  }

  void refuse_unknown(size_t start) const {
    if (std::count(results_.ids.begin() + start, results_.ids.end(), kLackingId) == 0) return;
    throw Error(
        "tfpp: a text has a word or character that the vocabulary lacks, and the tokenizer has no "
        "unknown token. Train it with one, or filter such texts out first.");
  }

  void add_token(int32_t id, std::string_view matched, Span span) {
    if (!options_.with_offsets) return results_.ids.push(id);
    const auto& spaces = tokenizer_.raw_tokens_.spaces();
    add(id, span, count_chars(matched.substr(0, skip_forward(matched, 0, spaces))),
        count_chars(matched.substr(skip_back(matched, spaces))));
    ++word_id_;
  }

  void add(int32_t id, Span span, int32_t leading_spaces, int32_t trailing_spaces) {
    if (tokenizer_.trims_offsets_) {
      const bool is_first = !has_tokens_ || span.begin == 0;
      if (!(is_first && leading_spaces == 1 && tokenizer_.trim_keeps_first_space_)) {
        span.begin = std::min(span.begin + leading_spaces, span.end);
      }
      if (span.end >= trailing_spaces) span.end = std::max(span.end - trailing_spaces, span.begin);
    }
    has_tokens_ = true;
    results_.ids.push(id);
    results_.offsets.push(span);
    results_.word_ids.push(word_id_);
  }

  const Tokenizer& tokenizer_;
  const Options& options_;
  WordCache& cache_;
  Workspace::Scratch& scratch_;
  Workspace::Results& results_;
  const bool tracks_;
  int32_t chars_done_ = 0;
  int32_t word_id_ = 0;
  bool has_tokens_ = false;
};

Tokenizer::Tokenizer(const Fields& fields)
    : normalizers_(make_steps<Normalizer>(
          fields.list("normalizers"), {{"MapChars", make_map_chars},
                                       {"NormalForm", make_normal_form},
                                       {"ReplaceText", make_replace_text},
                                       {"ReplaceRuns", make_replace_runs},
                                       {"ReplaceRegex", make_replace_regex},
                                       {"Strip", make_strip},
                                       {"Prepend", make_prepend},
                                       {"GraphemeCharsmap", make_grapheme_charsmap},
                                       {"SentencePieceNormalizer", make_sentencepiece_normalizer},
                                       {"Moses", make_moses}})),
      fused_normalizers_(fuse(normalizers_)),
      splitters_(make_steps<Splitter>(fields.list("splitters"),
                                      {{"SplitChars", make_split_chars},
                                       {"SplitPattern", make_split_pattern},
                                       {"SplitRegex", make_split_regex},
                                       {"SpellBytes", make_spell_bytes},
                                       {"PrefixSpace", make_prefix_space},
                                       {"Metaspace", make_metaspace},
                                       {"SplitBeforeMarker", make_split_before_marker}})),
      model_(make_step<Model>(
          fields.under("model"),
          {{"WordPiece", make_wordpiece}, {"Bpe", make_bpe}, {"Unigram", make_unigram}})),
      raw_tokens_(fields.under("added"), nullptr),
      normalized_tokens_(fields.under("added"),
                         [this](std::string_view token) { return normalized(token); }),
      trims_offsets_(fields.flag("trim_offsets")),
      trim_keeps_first_space_(fields.flag("trim_keeps_first_space")),
      can_cut_at_spaces_(fields.flag("can_cut_at_spaces")),
      lacks_unknown_(model_->lacks_unknown()) {
  for (const auto& normalizer : normalizers_) can_cut_at_spaces_ &= normalizer->allows_cutting();
  for (const auto& splitter : splitters_) {
    needs_origins_ |= splitter->needs_origins() && !normalizers_.empty();
    if (splitter->spells_bytes()) space_ = "\xC4\xA0";
  }
  likely_words_.text = &likely_words_.rewritten;
  Text& text = likely_words_.rewritten;
  for (const std::string_view piece : pieces_of(fields.under("model"))) {
    if (piece.size() > WordCache::kInlineBytes || likely_words_.list.size() == kMaxLikelyWords)
      continue;
    text.emit(piece, {});
    likely_words_.add(text.size() - piece.size(), text.size());
  }
}

void Tokenizer::fill_cache(Workspace& workspace) const {
  Buffer<int32_t> ids;
  ModelScratch scratch;
  model_->encode_all(likely_words_, workspace.cache, scratch, ids);
}

std::string Tokenizer::normalized(std::string_view token) const {
  Text text;
  text.emit(token, {});
  NormalizerScratch scratch;
  for (const auto& normalizer : normalizers_) normalizer->apply(text, scratch);
  return std::string(text.view());
}

void Tokenizer::encode(std::string_view text, const Options& options, Workspace& workspace) const {
  if (text.size() > kMaxTextBytes) {
    throw Error("tfpp: a text of " + std::to_string(text.size()) +
                " bytes is past the limit of 64 MiB. Cut it into several examples.");
  }
  const size_t bytes_before =
      std::exchange(workspace.bytes_seen, workspace.bytes_seen + text.size());
  if (bytes_before < kLongJobBytes && workspace.bytes_seen >= kLongJobBytes) fill_cache(workspace);
  Workspace::Results& results = workspace.results;
  const size_t start = results.ids.size();
  const auto keep = [&](size_t count) {
    results.ids.resize(start + count);
    if (!options.with_offsets) return;
    results.offsets.resize(start + count);
    results.word_ids.resize(start + count);
  };
  // With a limit, a start of the text is tried that is likely to be enough, then longer ones.
  constexpr size_t kBytesPerToken = 6;
  const bool stops_early = can_cut_at_spaces_ && options.limit < text.size();
  for (size_t wanted = stops_early ? (options.limit + 2) * kBytesPerToken : SIZE_MAX;;) {
    const size_t size = wanted < text.size() ? next_cut(text, wanted) : text.size();
    Pass(*this, options, workspace).run(text.substr(0, size));
    if (results.ids.size() - start >= options.limit) return keep(options.limit);
    if (size == text.size()) return;
    keep(0);
    wanted = size * 4;
  }
}

}  // namespace tfpp
