#pragma once

#include <sodium.h>

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rankfold {

inline std::string to_hex(std::span<const std::byte> bytes) {
  std::string text(2 * bytes.size(), '0');
  sodium_bin2hex(text.data(), text.size() + 1, reinterpret_cast<const unsigned char*>(bytes.data()),
                 bytes.size());
  return text;
}

inline std::string to_hex(std::span<const unsigned char> bytes) { return to_hex(std::as_bytes(bytes)); }

inline std::optional<std::vector<std::byte>> from_hex(std::string_view text) {
  std::vector<std::byte> bytes(text.size() / 2);
  if (!text.empty() &&
      (bytes.empty() || sodium_hex2bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(),
                                       text.data(), text.size(), nullptr, nullptr, nullptr) != 0)) {
    return std::nullopt;
  }
  return bytes;
}

}  // namespace rankfold
