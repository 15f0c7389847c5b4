#include "net/handshake.h"

namespace rankfold::net {
namespace {

struct Hello {
  using Magic = std::array<char, 8>;
  Magic magic;
  Secret::Bytes nonce;
};

constexpr Hello::Magic kClientMagic{"rfcall1"};
constexpr Hello::Magic kServerMagic{"rflist1"};
constexpr Hello::Magic kDeniedMagic{"rfdeny1"};
constexpr std::string_view kClientLabel = "caller";
constexpr std::string_view kServerLabel = "listener";

}  // namespace

Handshake::Handshake(Role role, const Secret& secret, UniqueFd socket)
    : role_(role), secret_(secret), socket_(std::move(socket)) {
  socket_.queue(Hello{role == Role::client   ? kClientMagic
                      : role == Role::server ? kServerMagic
                                             : kDeniedMagic,
                      nonce_});
}

Handshake::Status Handshake::advance() {
  const bool is_client = role_ == Role::client;
  has_sent_hello_ |= socket_.flush();
  const bool expects_hello = !peer_nonce_;
  if (!peer_nonce_) {
    const std::optional<Hello> hello = socket_.read<Hello>();
    if (!hello) return Status::in_progress;
    if (hello->magic != (is_client ? kServerMagic : kClientMagic))
      return hello->magic == kDeniedMagic ? Status::denied : Status::wrong_protocol;
    peer_nonce_ = hello->nonce;
  }
  const auto compute_mac = [&, peer_nonce = *peer_nonce_](std::string_view label) {
    return secret_.compute_mac(label, is_client ? peer_nonce : nonce_, is_client ? nonce_ : peer_nonce);
  };
  if (is_client && expects_hello) {
    socket_.queue(compute_mac(kClientLabel));
    socket_.flush();
  }
  const std::optional<Secret::Bytes> peer_mac = socket_.read<Secret::Bytes>();
  if (!peer_mac) return Status::in_progress;
  const bool is_valid =
      role_ != Role::denying_server &&
      Secret::equal_constant_time(*peer_mac, compute_mac(is_client ? kServerLabel : kClientLabel));
  if (!is_client) {
    socket_.queue(is_valid ? compute_mac(kServerLabel) : Secret::Bytes{});
    socket_.flush();
  }
  return is_valid ? Status::authenticated : Status::wrong_secret;
}

}  // namespace rankfold::net
