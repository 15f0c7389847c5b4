#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace rankfold {

// The key that a job's ranks share. They prove knowledge of it with MACs, and never send it.
class Secret {
 public:
  using Bytes = std::array<unsigned char, 32>;

  static Bytes generate_random_bytes();
  static Secret generate() { return Secret(generate_random_bytes()); }
  static Secret from_text(std::string_view text);
  explicit Secret(const Bytes& key) : key_(key), public_(compute_hmac("public name")) {}
  const Bytes& key() const { return key_; }

  // Derives an independent key for `purpose`.
  Secret derive(std::string_view purpose) const { return Secret(compute_hmac(purpose)); }
  // Identifiers that reveal nothing about the key.
  std::string get_public_id() const;
  uint64_t get_public_hash() const { return std::bit_cast<std::array<uint64_t, 4>>(public_)[0]; }

  Bytes compute_mac(std::string_view role, const Bytes& challenge, const Bytes& counter_challenge) const;
  static bool equal_constant_time(const Bytes& a, const Bytes& b);

 private:
  Bytes compute_hmac(std::string_view message) const;

  Bytes key_;
  Bytes public_;
};

}  // namespace rankfold
