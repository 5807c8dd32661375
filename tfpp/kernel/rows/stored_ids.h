// Reads one list of int32s from each serialized tf.train.Example, faster than TensorFlow's parser.
// It serves the TFRecord files of token ids that tfpp itself wrote.
#pragma once

#include <string_view>

#include "rows/arguments.h"

namespace tfpp::rows {

// Protocol buffers can encode one record in many ways. This takes only the encoding that tfpp
// writes, and refuses any other.
class ParseIds {
 public:
  template <typename Attributes>
  explicit ParseIds(const Attributes& attributes) : name_(attributes.text("feature")) {}

  template <typename Call>
  void compute(const Call& call) const {
    const auto records = call.texts(0);
    std::vector<std::string_view> lists;
    int64_t* const splits = output<int64_t>(call, 1, {int64_t(records.size()) + 1});
    int64_t count = splits[0] = 0;
    for (const std::string_view record : records) {
      lists.push_back(packed_list(record));
      for (const uint8_t byte : lists.back()) count += byte < 128;
      splits[lists.size()] = count;
    }
    int32_t* const values = output<int32_t>(call, 0, {count});
    for (size_t row = 0; row < lists.size(); ++row) decode(lists[row], values + splits[row]);
  }

 private:
  static void expect(bool holds) { require(holds, "a record is not as tfpp writes it"); }

  // Takes a field with a length off the front, and returns its content.
  static std::string_view take(std::string_view& bytes, int field) {
    expect(!bytes.empty() && bytes[0] == (field << 3 | 2));
    uint64_t size = 0;
    size_t at = 1;
    do {
      expect(at < bytes.size() && at <= 5);
      size |= uint64_t(bytes[at] & 127) << 7 * (at - 1);
    } while (bytes[at++] & 128);
    expect(size <= bytes.size() - at);
    const std::string_view content = bytes.substr(at, size);
    bytes.remove_prefix(at + size);
    return content;
  }

  static std::string_view take_only_field(std::string_view bytes, int field) {
    const std::string_view content = take(bytes, field);
    expect(bytes.empty());
    return content;
  }

  std::string_view packed_list(std::string_view record) const {
    constexpr int kFirst = 1, kValue = 2, kInt64List = 3;
    std::string_view list;
    int found = 0;
    for (std::string_view entries = take_only_field(record, kFirst); !entries.empty();) {
      std::string_view entry = take(entries, kFirst);
      if (take(entry, kFirst) != name_) continue;
      list = take_only_field(take_only_field(entry, kValue), kInt64List);
      ++found;
    }
    expect(found == 1);
    if (!list.empty()) list = take_only_field(list, kFirst);
    expect(list.empty() || !(list.back() & 128));
    return list;
  }

  // How many bytes an id has is too hard to predict for a branch. Like tf.cast, this keeps the low
  // 32 bits.
  static void decode(std::string_view list, int32_t* next) {
    uint64_t value = 0, shift = 0, all_shifts = 0;
    for (const uint8_t byte : list) {
      value |= uint64_t(byte & 127) << (shift & 63);
      all_shifts |= shift;
      *next = value;
      const uint64_t goes_on = -uint64_t(byte >> 7);
      next += 1 + int64_t(goes_on);
      value &= goes_on;
      shift = (shift + 7) & goes_on;
    }
    expect(all_shifts < 64);
  }

  std::string name_;
};

}  // namespace tfpp::rows
