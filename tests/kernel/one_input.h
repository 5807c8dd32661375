// Runs one input through the kernel's core and aborts if a result is inconsistent.
//
// An input is: a byte that picks a stored tokenizer; a byte of options; a byte that from 248 up
// announces 1 to 8 damages of 5 bytes each (field, three of position, value); and then the text.
#pragma once

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <set>

#include "call.h"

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

struct Tokens {
  bool operator==(const Tokens& other) const {
    return ids == other.ids && word_ids == other.word_ids && row_splits == other.row_splits &&
           std::equal(offsets.begin(), offsets.end(), other.offsets.begin(), other.offsets.end(),
                      [](Span a, Span b) { return a.begin == b.begin && a.end == b.end; });
  }

  std::vector<int32_t> ids, word_ids;
  std::vector<Span> offsets;
  std::vector<int64_t> row_splits;
};

inline Tokens tokens_of(SharedTokenizer& tokenizer, Options options, std::string_view text,
                        size_t copies = 1) {
  // A block of the exact size lets the address sanitizer see a read past the text.
  const std::vector<char> exact(text.begin(), text.end());
  Tokens tokens;
  tokens.row_splits.resize(copies + 1);
  Call call(tokenizer, options);
  call.encode({copies, {exact.data(), exact.size()}}, tokens.row_splits.data());
  tokens.ids.resize(tokens.row_splits.back());
  tokens.offsets.resize(options.with_offsets ? tokens.ids.size() : 0);
  tokens.word_ids.resize(tokens.offsets.size());
  call.copy_results(tokens.ids.data(), tokens.offsets.data(), tokens.word_ids.data());
  for (const Span span : tokens.offsets) {
    expect(0 <= span.begin && span.begin <= span.end && size_t(span.end) <= text.size(), "offsets");
  }
  return tokens;
}

inline bool is_refused(SharedTokenizer& tokenizer, Options options, std::string_view text,
                       size_t copies, std::string_view cause) {
  try {
    tokens_of(tokenizer, options, text, copies);
  } catch (const Error& error) {
    return std::string_view(error.what()).find(cause) != std::string_view::npos;
  }
  return false;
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
      tokens_of(*tokenizer, {parse_special, false, SIZE_MAX}, text);
      tokens_of(*tokenizer, {parse_special, true, limit}, text);
    } catch (const Error&) {
      // Refusing is as good an answer as any ids.
    }
    return SharedTokenizer::forget("damaged");
  }
  const auto tokenizer = SharedTokenizer::get(std::to_string(index), tokenizers[index]);
  Options plain = {parse_special, true};
  plain.uses_fast_paths = false;
  if (is_refused(*tokenizer, {parse_special}, text, 1, "no unknown token")) {
    return expect(is_refused(*tokenizer, plain, text, 1, "no unknown token"), "a needless refusal");
  }
  const Tokens expected = tokens_of(*tokenizer, plain, text);
  expect(expected == tokens_of(*tokenizer, {parse_special, true}, text), "short cuts move offsets");
  auto ids = expected.ids;
  expect(ids == tokens_of(*tokenizer, {parse_special}, text).ids, "short cuts change ids");
  ids.resize(std::min(ids.size(), limit));
  expect(ids == tokens_of(*tokenizer, {parse_special, false, limit}, text).ids,
         "a limit changes ids");

  if (input[1] & 6) return;
  Options threaded = {parse_special, true};
  threaded.bytes_per_thread = 16;
  expect(expected == tokens_of(*tokenizer, threaded, text), "threads change a text");
  threaded.max_tokens = 3 * expected.ids.size();
  expect(tokens_of(*tokenizer, plain, text, 3) == tokens_of(*tokenizer, threaded, text, 3),
         "threads change a batch");
  expect(expected.ids.empty() || is_refused(*tokenizer, threaded, text, 4, "smaller batch"),
         "too many tokens pass");
}

}  // namespace tfpp::testing
