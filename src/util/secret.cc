#include "util/secret.h"

#include <sodium.h>

#include <format>

#include "util/error.h"
#include "util/hex.h"

namespace rankfold {
namespace {

void initialize_sodium() {
  if (sodium_init() < 0) throw_error(RANKFOLD_SYSTEM_ERROR, "cannot initialize libsodium");
}

}  // namespace

Secret::Bytes Secret::generate_random_bytes() {
  initialize_sodium();
  Bytes bytes;
  randombytes_buf(bytes.data(), bytes.size());
  return bytes;
}

Secret Secret::from_text(std::string_view text) { return Secret(Bytes{}).derive(text); }

Secret::Bytes Secret::compute_hmac(std::string_view message) const {
  initialize_sodium();
  Bytes tag;
  crypto_auth(tag.data(), reinterpret_cast<const unsigned char*>(message.data()), message.size(),
              key_.data());
  return tag;
}

std::string Secret::get_public_id() const { return to_hex(std::as_bytes(std::span(public_)).first(16)); }

Secret::Bytes Secret::compute_mac(std::string_view role, const Bytes& challenge,
                                  const Bytes& counter_challenge) const {
  return compute_hmac(std::format("proof by {} {} {}", role, to_hex(challenge), to_hex(counter_challenge)));
}

bool Secret::equal_constant_time(const Bytes& a, const Bytes& b) {
  return sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace rankfold
