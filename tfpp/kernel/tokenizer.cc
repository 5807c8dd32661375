#include "tokenizer.h"

#include <map>

namespace tfpp {
namespace {

// Once a workspace has seen this much text, the words of the vocabulary itself are put into its
// cache. That takes milliseconds, which a shorter job would not win back.
constexpr size_t kLongJobBytes = 1 << 17, kMaxVocabularyWords = 1 << 16;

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

}  // namespace

void check_token_count(size_t count, const Options& options) {
  if (count <= options.max_tokens) return;
  throw Error("tfpp: one batch of texts gives more than " + std::to_string(options.max_tokens) +
              " tokens, which is the limit. Use a smaller batch.");
}

// One text on its way through added tokens, normalizers, splitters and the model.
class Tokenizer::Pass {
 public:
  Pass(const Tokenizer& tokenizer, const Options& options, Workspace& workspace,
       const ParallelFor& parallel_for)
      : tokenizer_(tokenizer),
        options_(options),
        parallel_for_(parallel_for),
        cache_(workspace.cache),
        scratch_(workspace.scratch),
        results_(workspace.results),
        offsets_(*tokenizer.model_, tokenizer.trimming_, scratch_.model, results_),
        tracks_origins_(options.with_offsets || tokenizer.needs_origins_) {}

  void run(std::string_view text) {
    if (!tokenizer_.model_->takes_any_bytes()) text = repair_utf8(text, scratch_.repaired);
    tokenizer_.raw_tokens_.split(
        text, options_.parse_special, scratch_.raw_marks,
        [&](size_t begin, size_t end) { add_section(text.substr(begin, end - begin), begin == 0); },
        [&](AddedTokens::Match match) {
          const std::string_view matched = text.substr(match.begin, match.end - match.begin);
          const int32_t begin = chars_done_;
          if (tracks_origins_) chars_done_ += count_chars(matched);
          add_token(match.id, matched, {begin, chars_done_});
        });
  }

 private:
  // A section is the text between two added tokens.
  void add_section(std::string_view raw, bool starts_text) {
    Text& text = scratch_.text;
    scratch_.normalizer.first_char = chars_done_;
    load_text(raw);
    const CharMap* fused = options_.uses_fast_paths ? tokenizer_.fused_normalizers_.get() : nullptr;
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
          add_words(begin, end);
          check_token_count(results_.ids.size(), options_);
          if (tokenizer_.lacks_unknown_) refuse_unknown(start);
        },
        [&](AddedTokens::Match match) {
          add_token(match.id, text.view().substr(match.begin, match.end - match.begin),
                    {text.origin(match.begin).begin, text.origin(match.end - 1).end});
        });
  }

  void load_text(std::string_view raw) {
    Text& text = scratch_.text;
    text.reset(tracks_origins_);
    text.bytes.append(raw.data(), raw.size());
    if (!tracks_origins_) return;
    text.origins.resize(raw.size());
    Span* const origins = text.origins.data();
    int32_t done = scratch_.normalizer.first_char;
    if (is_utf8(raw)) {
      for (size_t at = 0; at < raw.size(); ++at) {
        done += !is_continuation(raw[at]);
        origins[at] = {done - 1, done};
      }
    } else {
      for (size_t at = 0; at < raw.size(); ++done) {
        at = std::fill_n(origins + at, char_at(raw, at).size, Span{done, done + 1}) - origins;
      }
    }
    chars_done_ = done;
  }

  void add_words(size_t begin, size_t end) {
    const auto& splitters = tokenizer_.splitters_;
    scratch_.stages.resize(splitters.size() + 1);
    Words* parts = scratch_.stages.data();
    parts->text = &scratch_.text;
    parts->list.clear();
    parts->add(begin, end);
    const Words* words = parts;
    for (const auto& splitter : splitters) {
      if (!splitter->counts_words() && splitter != splitters.back()) continue;
      Words& result = parts[1];
      result.text = parts->text;
      result.list.clear();
      splitter->split(*parts, result, scratch_.splitter);
      parts = &result;
      if (splitter->counts_words()) words = parts;
    }
    if (!options_.with_offsets) return add_ids(*parts);
    if (options_.uses_fast_paths && !tokenizer_.model_->piece_sizes().empty()) {
      add_ids(*parts);
      if (offsets_.locate(*words, *parts)) return;
    }
    offsets_.encode(*words);
  }

  void add_ids(const Words& words) {
    const Model& model = *tokenizer_.model_;
    const size_t share = options_.bytes_per_thread / 32 + 1, count = words.list.size();
    scratch_.model.running_score = 0;
    if (!parallel_for_ || count <= share || model.has_running_score()) {
      return model.encode_all(words, cache_, scratch_.model, results_.ids);
    }
    std::vector<Buffer<int32_t>> ids((count + share - 1) / share);
    parallel_for_(ids.size(), [&](size_t number, Workspace& workspace) {
      Words some;
      some.text = words.text;
      some.list.append(&words.list[number * share], std::min(share, count - number * share));
      Buffer<int32_t> own_ids;  // Neighbours in `ids` share a cache line.
      model.encode_all(some, workspace.cache, workspace.scratch.model, own_ids);
      ids[number] = std::move(own_ids);
      workspace.longest_text = std::max(workspace.longest_text, some.extent().size());
    });
    for (Buffer<int32_t>& some : ids) {
      results_.ids.append(some.data(), some.size());
      some = {};
    }
  }

  void refuse_unknown(size_t start) const {
    if (std::count(results_.ids.begin() + start, results_.ids.end(), kNoUnknownId) == 0) return;
    throw Error(
        "tfpp: a text has a word or character that the vocabulary lacks, and the tokenizer has no "
        "unknown token. Train it with one, or filter such texts out first.");
  }

  void add_token(int32_t id, std::string_view matched, Span span) {
    if (!options_.with_offsets) return results_.ids.push(id);
    const auto& spaces = tokenizer_.raw_tokens_.spaces();
    offsets_.add_token(id, span, count_chars(matched.substr(0, skip_forward(matched, 0, spaces))),
                       count_chars(matched.substr(skip_back(matched, spaces))));
  }

  const Tokenizer& tokenizer_;
  const Options& options_;
  const ParallelFor& parallel_for_;
  WordCache& cache_;
  Workspace::Scratch& scratch_;
  Results& results_;
  OffsetWriter offsets_;
  const bool tracks_origins_;
  int32_t chars_done_ = 0;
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
                         [this](std::string_view token) { return normalize_token(token); }),
      trimming_{fields.flag("trim_offsets"), fields.flag("trim_keeps_first_space")},
      can_cut_at_spaces_(fields.flag("can_cut_at_spaces")),
      lacks_unknown_(model_->lacks_unknown()) {
  for (const auto& normalizer : normalizers_) can_cut_at_spaces_ &= normalizer->allows_cutting();
  for (const auto& splitter : splitters_) {
    needs_origins_ |= splitter->needs_origins() && !normalizers_.empty();
    if (splitter->spells_bytes()) trimming_.space = "\xC4\xA0";
  }
  vocabulary_words_.text = &vocabulary_words_.rewritten;
  Text& text = vocabulary_words_.rewritten;
  for (const std::string_view piece : read_pieces(fields.under("model"))) {
    if (piece.size() > WordCache::kInlineBytes ||
        vocabulary_words_.list.size() == kMaxVocabularyWords)
      continue;
    text.emit(piece, {});
    vocabulary_words_.add(text.size() - piece.size(), text.size());
  }
}

void Tokenizer::fill_cache(Workspace& workspace) const {
  Buffer<int32_t> ids;
  workspace.scratch.model.running_score = 0;
  model_->encode_all(vocabulary_words_, workspace.cache, workspace.scratch.model, ids);
}

std::string Tokenizer::normalize_token(std::string_view token) const {
  Text text;
  text.emit(token, {});
  NormalizerScratch scratch;
  for (const auto& normalizer : normalizers_) normalizer->apply(text, scratch);
  return std::string(text.view());
}

void Tokenizer::encode(std::string_view text, const Options& options, Workspace& workspace,
                       const ParallelFor& parallel_for) const {
  if (text.size() > kMaxTextBytes) {
    throw Error("tfpp: a text of " + std::to_string(text.size()) +
                " bytes is past the limit of 64 MiB. Cut it into several examples.");
  }
  const size_t bytes_before =
      std::exchange(workspace.bytes_seen, workspace.bytes_seen + text.size());
  if (bytes_before < kLongJobBytes && workspace.bytes_seen >= kLongJobBytes) fill_cache(workspace);
  workspace.longest_text = std::max(workspace.longest_text, text.size());
  Results& results = workspace.results;
  const size_t start = results.ids.size();
  // With a limit, only a prefix of the text is tokenized. If that gives too few tokens, the work is
  // done again on a prefix four times as long.
  for (size_t wanted = bytes_to_read(text.size(), options);;) {
    const size_t size = wanted < text.size() ? next_cut(text, wanted) : text.size();
    Pass(*this, options, workspace, parallel_for).run(text.substr(0, size));
    if (results.ids.size() - start >= options.limit) {
      return results.resize(start + options.limit, options.with_offsets);
    }
    if (size == text.size()) return;
    results.resize(start, options.with_offsets);
    wanted = size * 4;
  }
}

}  // namespace tfpp
