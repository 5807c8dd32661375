// The unigram models. When two splits of a word nearly tie, rounding picks the winner, and rounding
// depends on the sum of the scores before the word. To match Hugging Face and sentencepiece
// exactly, a cached split is used only where it wins by more than rounding could change.
#include "models/cached_words.h"
#include "models/lattice.h"

namespace tfpp {
namespace {

class Unigram : public Model {
 protected:
  Unigram(const Fields& fields, const std::vector<std::string_view>& pieces)
      : lattice_(fields, pieces), cuts_(pieces, pieces.size()) {
    piece_sizes_ = PieceSizes(pieces, 0, lattice_.unk_id(), lattice_.fallback().ids());
  }

  Lattice lattice_;
  LetterCuts cuts_;
};

// Hugging Face's arithmetic: each word starts from 0, in double precision.
class WordUnigram : public Unigram {
 public:
  explicit WordUnigram(const Fields& fields) : Unigram(fields, read_pieces(fields)) {}

  bool lacks_unknown() const override { return lattice_.unk_id() == kNoUnknownId; }

  void encode(std::string_view word, ModelScratch& scratch) const override {
    encode_from(0, word, scratch);
  }

  void encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                  Buffer<int32_t>& ids) const override {
    Encoder encoder{*this, scratch, words, words.list.begin()};
    CachedWords(cache, encoder, scratch, ids).encode(cuts_.apply(words, scratch.letter_cuts));
  }

 private:
  double encode_from(double sum, std::string_view word, ModelScratch& scratch) const {
    lattice_.search<double>(word, sum, Lattice::kNever, scratch.paths);
    return lattice_.read_back(word, scratch, Lattice::Unknowns::kSharingSpan);
  }

  // It is given parts of `words`. A split has stability 1 if it wins by far more than rounding.
  struct Encoder {
    static constexpr size_t kWordsAtOnce = 1024;

    void encode_alone(WordBatch& batch) const {
      const Lattice& lattice = model.lattice_;
      lattice.search_all(batch, scratch, [&](WordBatch::Entry& part, uint32_t start) {
        const double margin =
            lattice.read_back(part.text, scratch, Lattice::Unknowns::kSharingSpan, start);
        batch.set_encoding(part, scratch.pieces, margin > lattice.largest_score() * 0x1p-16);
      });
    }

    // Below this size, the sum in a word cannot grow enough for rounding to reach that margin.
    int min_stability(size_t) const { return words.text->size() < size_t{1} << 27 ? 1 : 2; }

    void encode_in_context(std::string_view part) {
      const uint32_t begin = part.data() - words.text->bytes.data();
      while (word->end <= begin) ++word;
      if (summed_to <= word->begin) {
        summed_to = word->begin;
        sum = 0;
      }
      if (summed_to < begin) {
        model.encode_from(sum, words.view({summed_to, begin}), scratch);
        sum = scratch.paths.back().score;
      }
      model.encode_from(sum, part, scratch);
      sum = scratch.paths.back().score;
      summed_to = begin + part.size();
    }

    const WordUnigram& model;
    ModelScratch& scratch;
    const Words& words;
    const Word* word;
    uint32_t summed_to = 0;
    double sum = 0;
  };
};

// sentencepiece's arithmetic: one float sum runs through the text.
class RunningUnigram : public Unigram {
 public:
  explicit RunningUnigram(const Fields& fields)
      : Unigram(fields, read_pieces(fields)),
        scores_(lattice_.scores().begin(), lattice_.scores().end()) {
    check_stored(lattice_.unk_id() != kNoUnknownId, "it has no unknown token");
    scores_[lattice_.unk_id()] = lattice_.unk_score();
    check_stored(scores_.size() + WordCache::kMaxWordBytes < kIdLimit, "it has too many tokens");
  }

  bool has_running_score() const override { return true; }

  void encode(std::string_view word, ModelScratch& scratch) const override {
    lattice_.search<float>(word, scratch.running_score, kRebaseAt, scratch.paths);
    scratch.running_score = scratch.paths.back().score;
    lattice_.read_back(word, scratch, Lattice::Unknowns::kPlain);
  }

  void encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                  Buffer<int32_t>& ids) const override {
    Encoder encoder{*this, scratch, ids, ids.size()};
    CachedWords(cache, encoder, scratch, ids).encode(cuts_.apply(words, scratch.letter_cuts));
    encoder.update_running_score();
  }

 private:
  static constexpr float kRebaseAt = 100000;

  // A split with stability n is right while every sum stays below 2^n in size.
  struct Encoder {
    static constexpr size_t kWordsAtOnce = 128;  // More would need a higher stability.

    void encode_alone(WordBatch& batch) const {
      model.lattice_.search_all(batch, scratch, [&](WordBatch::Entry& word, uint32_t start) {
        const double margin =
            model.lattice_.read_back(word.text, scratch, Lattice::Unknowns::kCounted, start);
        // Each of two rival paths rounds at most once a byte, by at most 2^-24 of its sum.
        const double safe_below = margin / word.text.size() * (1 << 23);
        batch.set_encoding(word, scratch.pieces,
                           safe_below >= 2 ? std::ilogb(std::min(safe_below, 2.0 * kRebaseAt)) : 0);
      });
    }

    int min_stability(size_t size) {
      update_running_score();
      const double reach =
          std::abs(scratch.running_score) + size * model.lattice_.largest_score() + 1;
      return reach < kRebaseAt ? std::ilogb(reach) + 1 : UINT8_MAX;
    }

    void encode_in_context(std::string_view word) {
      update_running_score();
      model.encode(word, scratch);
      summed_to += scratch.pieces.size();
    }

    // Adds up the scores of the cached ids so far, and turns counted unknowns into plain ones.
    void update_running_score() {
      const uint32_t id_count = model.scores_.size();
      float sum = scratch.running_score;
      for (int32_t* id = ids.begin() + summed_to; id < ids.end(); ++id) {
        if (__builtin_expect(static_cast<uint32_t>(*id) >= id_count, false)) {
          const int32_t unk_id = model.lattice_.unk_id();
          for (uint32_t count = *id - id_count; count > 1; --count) sum += model.scores_[unk_id];
          *id = unk_id;
        }
        sum += model.scores_[*id];
      }
      scratch.running_score = sum;
      summed_to = ids.size();
    }

    const RunningUnigram& model;
    ModelScratch& scratch;
    Buffer<int32_t>& ids;
    size_t summed_to;
  };

  std::vector<float> scores_;
};

}  // namespace

std::unique_ptr<Model> make_unigram(const Fields& fields) {
  if (fields.flag("running_float32")) return std::make_unique<RunningUnigram>(fields);
  return std::make_unique<WordUnigram>(fields);
}

}  // namespace tfpp
