// The exception that the kernel throws for bad input, and the check for damaged tokenizers.
#pragma once

#include <stdexcept>
#include <string>

namespace tfpp {

// Bad input. The op reports it as TensorFlow's InvalidArgumentError.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline void check_stored(bool is_sound, const char* what) {
  if (!is_sound) {
    throw Error(std::string("tfpp: the stored tokenizer is damaged (") + what +
                "). Export it again.");
  }
}

}  // namespace tfpp
