#include "models/model.h"

#include "models/cached_words.h"

namespace tfpp {
namespace {

struct ContextFreeEncoder {
  uint8_t encode_alone(std::string_view word) const {
    model.encode(word, scratch);
    return 0;
  }
  static int least_note(size_t) { return 0; }
  void encode_here(std::string_view word) const { model.encode(word, scratch); }

  const Model& model;
  ModelScratch& scratch;
};

}  // namespace

void Model::encode_all(const Words& words, WordCache& cache, ModelScratch& scratch,
                       Buffer<int32_t>& ids) const {
  ContextFreeEncoder encoder{*this, scratch};
  CachedWords(cache, encoder, scratch.pieces, ids).encode(words);
}

std::vector<std::string_view> pieces_of(const Fields& fields) {
  auto pieces = fields.strings("pieces");
  check_stored(pieces.size() < kLackingId, "it has too many tokens");
  return pieces;
}

int32_t unk_id_of(const Fields& fields, int64_t end) {
  const int32_t id = fields.integer("unk_id", kNoId, end);
  return id == kNoId ? kLackingId : id;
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
