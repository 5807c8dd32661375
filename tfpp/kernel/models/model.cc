#include "models/model.h"

#include "models/cached_words.h"

namespace tfpp {
namespace {

struct ContextFreeEncoder {
  static constexpr size_t kWordsAtOnce = 4096;

  void encode_alone(WordBatch& batch) const { model.encode_batch(batch, scratch); }
  static int min_stability(size_t) { return 0; }
  void encode_in_context(std::string_view word) const { model.encode(word, scratch); }

  const Model& model;
  ModelScratch& scratch;
};

}  // namespace

void Model::encode_batch(WordBatch& batch, ModelScratch& scratch) const {
  for (WordBatch::Entry& word : batch.words) {
    encode(word.text, scratch);
    batch.set_encoding(word, scratch.pieces);
  }
}

void Model::encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                       Buffer<int32_t>& ids) const {
  ContextFreeEncoder encoder{*this, scratch};
  CachedWords(cache, encoder, scratch, ids).encode(words);
}

std::vector<std::string_view> read_pieces(const Fields& fields) {
  auto pieces = fields.strings("pieces");
  check_stored(pieces.size() < kNoUnknownId, "it has too many tokens");
  return pieces;
}

int32_t read_unk_id(const Fields& fields, int64_t end) {
  const int32_t id = fields.integer("unk_id", kNoId, end);
  return id == kNoId ? kNoUnknownId : id;
}

PieceSizes::PieceSizes(const std::vector<std::string_view>& pieces, size_t prefix_size,
                       int32_t unk_id, const std::vector<int32_t>& byte_ids)
    : prefix_size_(std::min<size_t>(prefix_size, UINT16_MAX)) {
  for (const std::string_view piece : pieces) sizes_.push_back(piece.size());
  const auto leave_out = [&](size_t id) {
    if (id < sizes_.size()) sizes_[id] = 0;
  };
  leave_out(unk_id);
  std::for_each(byte_ids.begin(), byte_ids.end(), leave_out);
}

ByteFallback::ByteFallback(const Fields& fields, size_t id_count)
    : ids_(fields.ints("byte_ids", kNoId, id_count)) {
  check_stored(ids_.empty() || ids_.size() == 256, "its byte pieces are incomplete");
}

bool ByteFallback::spell(std::string_view word, Piece unknown, Buffer<Piece>& pieces) const {
  if (ids_.empty()) return false;
  const size_t start = pieces.size();
  for (uint32_t at = unknown.begin; at < unknown.end; ++at) {
    const int32_t id = ids_[static_cast<uint8_t>(word[at])];
    if (id == kNoId) {
      pieces.resize(start);
      return false;
    }
    pieces.push({id, at, at + 1});
  }
  return true;
}

}  // namespace tfpp
