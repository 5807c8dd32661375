// Registers the ops on rows of ids, which are in rows/. Exports store the signatures below and the
// enum values in rows/, so neither may change.
#include "rows/answers.h"
#include "rows/corruption.h"
#include "rows/first_fit.h"
#include "rows/frame.h"
#include "rows/masks.h"
#include "rows/next_token.h"
#include "rows/segments.h"
#include "rows/stored_ids.h"
#include "tensorflow/op.h"

namespace tfpp::rows {
namespace {

const Registration<Frame> frame_registration(
    "TfppFrame",
    {"first: int32", "first_starts: int64", "first_ends: int64", "second: int32",
     "second_starts: int64", "second_ends: int64", "parts: int32", "width: int32"},
    {"values: int32", "row_splits: int64"}, {"filler: int = 0", "pads_left: bool = false"});

const Registration<MaskTokens> mask_registration(
    "TfppMaskTokens",
    {"ids: int32", "candidates: int32", "row_splits: int64", "seeds: uint64", "share: double",
     "table: int32", "ordinary_ids: int32", "unspaced: uint8"},
    {"masked: int32", "mask: int32", "positions: int32", "originals: int32", "weights: float"},
    {"mask_id: int", "mask_below: float", "random_below: float", "max_predictions: int",
     "longest_forced_word: int"});

const Registration<CorruptSpans> corruption_registration(
    "TfppCorruptSpans",
    {"ids: int32", "starts: int32", "lengths: int32", "seeds: uint64", "sentinels: int32",
     "density: double", "mean_length: double"},
    {"inputs: int32", "input_splits: int64", "targets: int32", "target_splits: int64"}, {});

const Registration<Nonzero> nonzero_registration("TfppNonzero", {"values: int32"},
                                                 {"indices: int32"}, {});

const Registration<FirstFit> first_fit_registration("TfppFirstFit",
                                                    {"sizes: int32", "capacities: int32"},
                                                    {"rows: int32"}, {});

const Registration<PackRows> pack_registration(
    "TfppPackRows", {"values: int32", "starts: int32", "sizes: int32", "rows: int32"},
    {"packed: int32"},
    {"length: int", "filler: int = 0", "content: int = 0", "drops_first: bool = false",
     "drops_last: bool = false"});

const Registration<ShiftSegments> shift_registration("TfppShiftSegments",
                                                     {"ids: int32", "segment_ids: int32"},
                                                     {"shifted: int32"}, {"start: int"});

const Registration<ShortenRows> shorten_registration("TfppShortenRows", {"values: int32"},
                                                     {"shortened: int32"}, {"drops_first: bool"});

const Registration<NextTokenMask> next_token_registration("TfppNextTokenMask",
                                                          {"segment_ids: int32"}, {"mask: int32"},
                                                          {});

const Registration<FindAnswers> answers_registration(
    "TfppFindAnswers",
    {"offsets: int32", "sequence_ids: int32", "attention_mask: int32", "lows: int32",
     "highs: int32", "gaps_before: int32", "gaps_after: int32"},
    {"firsts: int32", "lasts: int32"}, {"sequence: int", "no_answer: int"});

const Registration<ParseIds> parse_registration("TfppParseIds", {"records: string"},
                                                {"values: int32", "row_splits: int64"},
                                                {"feature: string"});

}  // namespace
}  // namespace tfpp::rows
