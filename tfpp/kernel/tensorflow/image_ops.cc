// Registers the ops on images, which are in images/. Exports store the signatures below and the
// enum values in images/, so neither may change.
#include "images/bitmaps.h"
#include "images/headers.h"
#include "images/patches.h"
#include "images/randaug.h"
#include "images/resample.h"
#include "images/resize.h"
#include "images/sizes.h"
#include "tensorflow/op.h"

namespace tfpp::images {
namespace {

const Registration<ReadHeaders> headers_registration("TfppImageHeaders", {"files: string"},
                                                     {"headers: int32"}, {});

const Registration<DecodeBitmap> bitmap_registration("TfppDecodeBitmap", {"file: string"},
                                                     {"image: uint8"}, {});

const Registration<NewSizes> sizes_registration("TfppNewSizes", {"sizes: int32", "numbers: int32"},
                                                {"new_sizes: int32"}, {"rule: int"});

const Registration<Resample> resample_registration("TfppResample",
                                                   {"image: uint8", "size: int32", "crop: int32"},
                                                   {"resampled: uint8"},
                                                   {"filter: int", "pillow: int"});

const Registration<Resize> resize_registration("TfppResize",
                                               {"image: uint8", "size: int32", "crop: int32"},
                                               {"resized: uint8"}, {"by_area: bool"});

const Registration<Patches> patches_registration(
    "TfppPatches", {"image: uint8", "table: float", "patch: int32"}, {"patches: float"},
    {"channels_first: bool = false", "merge: int = 1", "frames: int = 1"});

const Registration<RandAugment> randaug_registration(
    "TfppRandAugment", {"image: uint8", "picks: int32"}, {"augmented: uint8"},
    {"factor: float", "shear: float", "shift: float", "cos: float", "sin: float", "threshold: int",
     "kept_bits: int", "reach: int", "addend: int"});

}  // namespace
}  // namespace tfpp::images
