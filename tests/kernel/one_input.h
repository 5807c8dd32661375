// Runs one input through the kernel's core and aborts if a result is inconsistent.
//
// An input is: a byte that picks a stored tokenizer; a byte of options; a byte that from 248 up
// announces 1 to 8 damages of 5 bytes each (field, three of position, value); and then the text.
#pragma once

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>

#include "shared_tokenizer.h"

namespace tfpp::testing {

inline void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::abort();
}

// The contents of a folder's files, in order of name.
inline std::vector<std::string> read_folder(const std::string& folder) {
  const std::filesystem::directory_iterator entries(folder);
  std::vector<std::string> contents;
  for (const auto& path : std::set<std::filesystem::path>(begin(entries), end(entries))) {
    std::ifstream file(path, std::ios::binary);
    contents.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  return contents;
}

inline std::vector<int32_t> ids_of(SharedTokenizer& tokenizer, Options options,
                                   std::string_view text) {
  // A block of the exact size lets the address sanitizer see a read past the text.
  const std::vector<char> exact(text.begin(), text.end());
  SharedTokenizer::Call call(tokenizer, options);
  call.encode({exact.data(), exact.size()});
  const auto& results = call.results();
  expect(results.offsets.size() == (options.with_offsets ? results.ids.size() : 0), "offset count");
  for (const Span span : results.offsets) {
    expect(0 <= span.begin && span.begin <= span.end && size_t(span.end) <= text.size(), "offsets");
  }
  return {results.ids.begin(), results.ids.end()};
}

// Changes bytes of the fields or of the sizes before them, and mends the checksum.
inline std::string damaged(const std::string& stored, std::string_view damages) {
  const StoredFields fields = parse_stored(stored);
  std::string result = stored;
  for (; damages.size() >= 5; damages.remove_prefix(5)) {
    const std::string_view field =
        std::next(fields.begin(), uint8_t(damages[0]) % fields.size())->second;
    const size_t position = (load<uint32_t>(damages.data()) >> 8) % (field.size() + 1);
    result[field.data() - stored.data() + position - 1] = damages[4];
  }
  const uint32_t checksum = crc32(std::string_view(result).substr(kStoredHeaderSize));
  std::memcpy(&result[kStoredHeaderSize - 4], &checksum, 4);
  return result;
}

inline void run_input(const std::vector<std::string>& tokenizers, std::string_view input) {
  if (input.size() < 3) return;
  const size_t index = uint8_t(input[0]) % tokenizers.size();
  const bool parse_special = input[1] & 1;
  const size_t limit = uint8_t(input[1]) >> 4;
  const size_t damage_bytes = std::max(uint8_t(input[2]) - 247, 0) * 5;
  const std::string_view text = input.substr(std::min(3 + damage_bytes, input.size()));

  if (damage_bytes > 0) {
    try {
      const auto tokenizer = SharedTokenizer::get(
          "damaged", damaged(tokenizers[index], input.substr(3, damage_bytes)));
      ids_of(*tokenizer, {parse_special, false, SIZE_MAX}, text);
      ids_of(*tokenizer, {parse_special, true, limit}, text);
    } catch (const Error&) {
      // Refusing is as good an answer as any ids.
    }
    return SharedTokenizer::forget("damaged");
  }
  const auto tokenizer = SharedTokenizer::get(std::to_string(index), tokenizers[index]);
  // The way with offsets takes none of the short cuts: no cache, and no fused normalizers.
  auto ids = ids_of(*tokenizer, {parse_special, true, SIZE_MAX}, text);
  expect(ids == ids_of(*tokenizer, {parse_special, false, SIZE_MAX}, text),
         "short cuts change ids");
  ids.resize(std::min(ids.size(), limit));
  expect(ids == ids_of(*tokenizer, {parse_special, false, limit}, text), "a limit changes ids");
}

}  // namespace tfpp::testing
