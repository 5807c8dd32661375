// Reads the tokenizer constant: the bytes in which tokenizers/engines/stored_format.py describes a
// tokenizer to the kernel. A constant may come from a damaged export, so every value is checked.
//
// This is a released format. It is little-endian: "TFPP", a uint32 version, the CRC-32 of the rest,
// and fields, each a uint32 size and a name, then a uint32 size and a payload. A payload is raw
// bytes, int32s, float64s, or a list of strings (their count, their sizes, then their bytes). A
// name is a path such as "normalizers.0.kind", made of the class and field names in
// tokenizers/description/steps.py. Unknown fields are ignored. Apart from automata it holds no
// built table, so the kernel's data structures can change freely.
//
// Version 2 adds SplitRegex, ReplaceRegex, SpellBytes, BPE's prefix, and WordPiece or unigram
// models without an unknown token. A tokenizer that needs none of these is still written as
// version 1.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tfpp {

// The magic number, the version and the checksum.
constexpr size_t kStoredHeaderSize = 12;

using StoredFields = std::map<std::string_view, std::string_view>;

// Checks the header and the checksum. The result points into `stored`.
StoredFields parse_stored(std::string_view stored);

uint32_t crc32(std::string_view bytes);

struct CodeRange {
  uint32_t first, last;
};

// The fields whose names start with one prefix, such as "normalizers.0.".
class Fields {
 public:
  explicit Fields(const StoredFields& all, std::string prefix = "")
      : all_(all), prefix_(std::move(prefix)) {}

  Fields under(const std::string& name) const { return Fields(all_, prefix_ + name + "."); }
  std::vector<Fields> list(const std::string& name) const;

  bool has(const std::string& name) const { return all_.count(prefix_ + name) > 0; }
  std::string_view bytes(const std::string& name) const;
  std::string text(const std::string& name) const;  // no longer than a token
  std::vector<std::string_view> strings(const std::string& name) const;
  std::vector<double> reals(const std::string& name) const;
  std::vector<CodeRange> ranges(const std::string& name) const;

  // Each value is checked to lie from `low` up to `end`, exclusive.
  std::vector<int32_t> ints(const std::string& name, int64_t low, int64_t end) const;
  int32_t integer(const std::string& name, int64_t low, int64_t end) const;
  bool flag(const std::string& name) const { return integer(name, 0, 2); }

 private:
  const StoredFields& all_;
  std::string prefix_;
};

}  // namespace tfpp
