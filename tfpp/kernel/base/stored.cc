#include "base/stored.h"

#include <array>
#include <cmath>

#include "base/buffer.h"
#include "base/error.h"
#include "base/utf8.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tfpp reads little-endian data in place");

namespace tfpp {
namespace {

constexpr uint32_t kNewestVersion = 2;
constexpr int kMaxSteps = 64;
// Bounds the work at each position of a text; the Python side has the same limit.
constexpr size_t kMaxStringBytes = 1024;

std::string_view take(std::string_view& rest, size_t size) {
  check_stored(size <= rest.size(), "it is cut short");
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint32_t take_size(std::string_view& rest) { return load<uint32_t>(take(rest, 4).data()); }

template <typename T>
std::vector<T> read_array(std::string_view bytes) {
  check_stored(bytes.size() % sizeof(T) == 0, "an array has a partial value");
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

}  // namespace

uint32_t crc32(std::string_view bytes) {
  std::array<uint32_t, 256> table;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t value = byte;
    for (int bit = 0; bit < 8; ++bit) value = (value >> 1) ^ (value & 1 ? 0xEDB88320 : 0);
    table[byte] = value;
  }
  uint32_t sum = ~0u;
  for (const uint8_t byte : bytes) sum = table[(sum ^ byte) & 0xFF] ^ (sum >> 8);
  return ~sum;
}

StoredFields parse_stored(std::string_view stored) {
  check_stored(take(stored, 4) == "TFPP", "it does not start with TFPP");
  const uint32_t version = take_size(stored);
  if (version > kNewestVersion) {
    throw Error("tfpp: the stored tokenizer has format version " + std::to_string(version) +
                ", newer than this tfpp's " + std::to_string(kNewestVersion) + ". Upgrade tfpp.");
  }
  const uint32_t checksum = take_size(stored);
  check_stored(version > 0 && checksum == crc32(stored), "its checksum is wrong");
  StoredFields fields;
  while (!stored.empty()) {
    const std::string_view name = take(stored, take_size(stored));
    fields[name] = take(stored, take_size(stored));
  }
  return fields;
}

std::vector<Fields> Fields::list(const std::string& name) const {
  std::vector<Fields> items;
  const int count = integer(name, 0, kMaxSteps + 1);
  for (int index = 0; index < count; ++index) {
    items.push_back(under(name + "." + std::to_string(index)));
  }
  return items;
}

std::string_view Fields::bytes(const std::string& name) const {
  const auto found = all_.find(prefix_ + name);
  check_stored(found != all_.end(), ("it lacks " + prefix_ + name).c_str());
  return found->second;
}

std::string Fields::text(const std::string& name) const {
  check_stored(bytes(name).size() <= kMaxStringBytes, "a text is too long");
  return std::string(bytes(name));
}

std::vector<std::string_view> Fields::strings(const std::string& name) const {
  std::string_view rest = bytes(name);
  std::vector<std::string_view> result;
  if (rest.empty()) return result;
  const size_t count = take_size(rest);
  for (const uint32_t size : read_array<uint32_t>(take(rest, count * 4))) {
    check_stored(size <= kMaxStringBytes, "a token is too long");
    result.push_back(take(rest, size));
  }
  return result;
}

std::vector<double> Fields::reals(const std::string& name) const {
  auto values = read_array<double>(bytes(name));
  for (const double value : values) check_stored(std::abs(value) < 1e30, "a score is not finite");
  return values;
}

std::vector<CodeRange> Fields::ranges(const std::string& name) const {
  auto result = read_array<CodeRange>(bytes(name));
  uint32_t lowest = 0;
  for (const CodeRange range : result) {
    check_stored(lowest <= range.first && range.first <= range.last && range.last < kInvalidCode,
                 "character ranges are out of order");
    lowest = range.last + 1;
  }
  return result;
}

std::vector<int32_t> Fields::ints(const std::string& name, int64_t low, int64_t end) const {
  auto values = read_array<int32_t>(bytes(name));
  const bool in_range = std::all_of(values.begin(), values.end(),
                                    [=](int32_t value) { return low <= value && value < end; });
  check_stored(in_range, (prefix_ + name + " is out of range").c_str());
  return values;
}

int32_t Fields::integer(const std::string& name, int64_t low, int64_t end) const {
  const auto values = ints(name, low, end);
  check_stored(values.size() == 1, "a number is missing");
  return values[0];
}

}  // namespace tfpp
