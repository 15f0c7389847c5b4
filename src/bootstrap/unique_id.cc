#include "bootstrap/unique_id.h"

#include <cstring>
#include <format>

#include "bootstrap/rendezvous_server.h"
#include "bootstrap/shared_secret.h"
#include "net/listeners.h"
#include "util/error.h"
#include "util/hex.h"
#include "util/text.h"

namespace rankfold {
namespace {

// Includes a NUL, because some programs read an id as a C string.
constexpr std::array<char, 5> kMagic{"rkf2"};

// Layout: the magic, the key, then entries of {tag, port, address or host name}, terminated by kEnd.
enum Tag : unsigned char { kEnd, kIpv4, kIpv6, kHostName };
constexpr size_t kFirstEntryOffset = kMagic.size() + sizeof(Secret::Bytes);
constexpr size_t kEntryHeaderBytes = 1 + sizeof(uint16_t);
constexpr size_t kMaxHostNameBytes = sizeof(rankfold_unique_id) - kFirstEntryOffset - kEntryHeaderBytes;

}  // namespace

UniqueId UniqueId::make_for_address(std::string host, uint16_t port, const Settings& settings) {
  if (host.size() > kMaxHostNameBytes)
    throw_invalid_argument("the host name {} is longer than {} characters; use its IP address", host,
                           kMaxHostNameBytes);
  return {load_shared_secret(settings).derive(std::format("port {}", port)), {}, std::move(host), port};
}

UniqueId UniqueId::create(const Settings& settings) {
  if (settings.rendezvous_address.starts_with('@'))
    return {load_shared_secret(settings).derive(settings.rendezvous_address)};

  if (settings.single_host && !settings.avoids_shared_memory()) return {Secret::generate()};
  if (const std::string& address = settings.rendezvous_address; !address.empty() && !settings.single_host) {
    const size_t colon = address.rfind(':');
    const int port = colon == std::string::npos ? 0 : parse_int(trim(address.substr(colon + 1))).value_or(0);
    const std::string host(trim(address.substr(0, colon)));
    if (host.empty() || port < 1 || port > 65535 ||
        (host.find(':') != std::string::npos && !host.starts_with('['))) {
      throw_invalid_argument("{}=\"{}\" is not allowed; use host:port or [ipv6]:port",
                             settings.get_source("RANKFOLD_COMM_ID"), address);
    }
    return make_for_address(host, static_cast<uint16_t>(port), settings);
  }
  UniqueId unique_id{Secret::generate()};
  const std::vector<net::Interface> interfaces = net::select_interfaces(settings, settings.single_host);
  if (interfaces.empty()) return unique_id;
  net::Listeners listeners = net::listen_on_interfaces(interfaces, settings);
  unique_id.addresses = listeners.addresses;
  start_rendezvous_server(unique_id.secret, std::move(listeners));
  return unique_id;
}

rankfold_unique_id UniqueId::serialize() const {
  rankfold_unique_id id{};
  size_t offset = 0;
  const auto append = [&](const void* bytes, size_t count) {
    std::memcpy(id.bytes + std::exchange(offset, offset + count), bytes, count);
  };
  const auto add_entry = [&](Tag tag, uint16_t entry_port, const void* bytes, size_t count) {
    if (offset + kEntryHeaderBytes + count > sizeof id) return;  // The addresses are in order of preference.
    append(&tag, 1);
    append(&entry_port, sizeof entry_port);
    append(bytes, count);
  };
  append(kMagic.data(), kMagic.size());
  append(secret.key().data(), secret.key().size());
  for (const net::Address& address : addresses) {
    add_entry(address.is_v6 ? kIpv6 : kIpv4, address.port, address.bytes.data(), address.is_v6 ? 16 : 4);
  }
  if (!host.empty()) add_entry(kHostName, port, host.data(), host.size());
  return id;
}

UniqueId UniqueId::deserialize(const rankfold_unique_id& id) {
  if (std::memcmp(id.bytes, kMagic.data(), kMagic.size()) != 0) {
    throw_invalid_argument(
        "this is not a unique id of this version of Rankfold; create it on one rank, and copy all of its "
        "bytes to the others");
  }
  Secret::Bytes key;
  std::memcpy(key.data(), id.bytes + kMagic.size(), key.size());
  UniqueId unique_id{Secret(key)};
  for (size_t offset = kFirstEntryOffset;
       offset + kEntryHeaderBytes < sizeof id && id.bytes[offset] != kEnd;) {
    const unsigned char tag = id.bytes[offset];
    net::Address address{tag == kIpv6};
    std::memcpy(&address.port, id.bytes + offset + 1, sizeof address.port);
    offset += kEntryHeaderBytes;
    const size_t remaining_bytes = sizeof id - offset;
    if (tag == kHostName) {
      const auto* name = reinterpret_cast<const char*>(id.bytes + offset);
      return {unique_id.secret, {}, {name, strnlen(name, remaining_bytes)}, address.port};
    }
    const size_t count = std::min<size_t>(address.is_v6 ? 16 : 4, remaining_bytes);
    std::memcpy(address.bytes.data(), id.bytes + std::exchange(offset, offset + count), count);
    unique_id.addresses.push_back(address);
  }
  return unique_id;
}

std::string UniqueId::format_hex() const {
  const rankfold_unique_id id = serialize();
  return to_hex(std::as_bytes(std::span(id.bytes)));
}

std::optional<UniqueId> UniqueId::parse_hex(std::string_view hex) {
  rankfold_unique_id id{};
  const auto bytes = from_hex(hex);
  if (!bytes || bytes->size() != sizeof id) return std::nullopt;
  std::memcpy(id.bytes, bytes->data(), sizeof id);
  return deserialize(id);
}

}  // namespace rankfold
