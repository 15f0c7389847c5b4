// The libFuzzer target. The first byte of an input selects a parser, which reads the rest. A parser may
// accept its input or throw an Error; anything else is a bug.
#include <sys/mman.h>
#include <sys/socket.h>

#include <format>
#include <thread>

#include "bootstrap/launchers/launcher.h"
#include "bootstrap/rank_table.h"
#include "comm/communicator.h"
#include "config/nccl_conf.h"
#include "net/listeners.h"

namespace {

using namespace rankfold;
using namespace std::chrono_literals;

Settings make_settings(const std::vector<std::string>& assignments) {
  std::vector<const char*> items(assignments.size() + 1);
  std::transform(assignments.begin(), assignments.end(), items.begin(),
                 [](const std::string& item) { return item.c_str(); });
  const rankfold_config config{sizeof config, RANKFOLD_DIALECT_HCCL, nullptr, items.data()};
  return load_validated_settings(&config);
}

void with_file(std::string_view text, auto read) {
  const UniqueFd file(memfd_create("input", 0));
  std::ignore = write(file.get(), text.data(), text.size());
  read("/proc/self/fd/" + std::to_string(file.get()));
}

// Calls `read` with a socket on which `text` has arrived, followed by end of file.
void with_socket(std::string_view text, auto read) {
  std::array<int, 2> fds{};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds.data());
  const UniqueFd peer_socket(fds[1]);
  send(peer_socket.get(), text.data(), text.size(), 0);
  shutdown(peer_socket.get(), SHUT_WR);
  read(UniqueFd(fds[0]));
}

void fuzz_settings(std::string_view text) {
  const auto lines = split(text, '\n');
  const Settings loaded = make_settings({lines.begin(), lines.end()});
  net::select_interfaces(loaded, true);
  if (!loaded.rendezvous_address.empty() && !loaded.secret.empty() && !loaded.single_host)
    UniqueId::create(loaded).serialize();
}

void fuzz_rank_table(std::string_view text) {
  static const Settings settings = make_settings({"RANKFOLD_SECRET=fuzz"});
  with_file(text, [](const std::string& path) { RankTable::read(path, settings); });
}

void fuzz_nccl_conf(std::string_view text) {
  with_file(text, [](const std::string& path) {
    setenv("NCCL_CONF_FILE", path.c_str(), 1);
    get_nccl_variable("NCCL_DEBUG");
  });
}

void fuzz_tuning_file(std::string_view text) {
  with_file(text, [](const std::string& path) { make_settings({"RANKFOLD_TUNING_FILE=" + path}); });
}

void fuzz_whitelist(std::string_view text) {
  with_file(text, [](const std::string& path) {
    net::listen_on_interfaces(
        {}, make_settings({"RANKFOLD_WHITELIST_DISABLE=0", "RANKFOLD_WHITELIST_FILE=" + path}));
  });
}

void fuzz_unique_id(std::string_view text) {
  rankfold_unique_id id{};
  text.copy(reinterpret_cast<char*>(id.bytes), sizeof id);
  UniqueId::deserialize(id).serialize();
}

void fuzz_pmi_replies(std::string_view text) {
  with_socket(text, [](const UniqueFd& socket) {
    for (const char* name : {"PMI_RANK", "PMI_SIZE"}) setenv(name, "1", 1);
    setenv("PMI_FD", std::to_string(socket.get()).c_str(), 1);
    connect_to_pmi(make_deadline(1))->broadcast("");
  });
}

void fuzz_frames(std::string_view text) {
  with_socket(text, [](UniqueFd socket) {
    net::FramedSocket framed_socket(std::move(socket));
    try {
      for (Json message; framed_socket.read_json(message, 1 << 16);)
        std::ignore = message.dump(-1, ' ', false, Json::error_handler_t::replace);
    } catch (const net::FramedSocket::ConnectionError&) {
    }
  });
}

// Sends `text` as an authenticated request to a communicator's control endpoint.
void fuzz_requests(std::string_view text) {
  constexpr uint16_t kPort = 5000;
  static const UniqueId unique_id = UniqueId::create(make_settings({"RANKFOLD_IF_IP=127.0.0.1"}));
  static const Communicator* const server_rank = [] {
    const auto create_communicator = [](int rank) {
      const Settings tcp_settings = make_settings({"RANKFOLD_TRANSPORT=tcp", "RANKFOLD_IF_IP=127.0.0.1",
                                                   std::format("RANKFOLD_IF_BASE_PORT={}", rank * kPort)});
      return new Communicator(unique_id, rank, 2, tcp_settings, "");
    };
    const std::jthread rank_0(create_communicator, 0);
    return create_communicator(1);
  }();
  Json request = Json::parse(text, nullptr, false);
  if (!request.is_object() || text.size() > 1000) return;
  request["to"] = unique_id.secret.get_public_id();
  net::Address address = net::Address::parse("127.0.0.1").value();
  address.port = kPort;
  net::RpcClient client({unique_id.secret.derive(std::format("node {}", server_rank->rank())), {address}},
                        request);
  net::RpcClient::run({&client, 1}, Clock::now() + 3ms);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  constexpr std::array kParsers{fuzz_settings,  fuzz_rank_table,  fuzz_whitelist,
                                fuzz_unique_id, fuzz_pmi_replies, fuzz_frames,
                                fuzz_requests,  fuzz_nccl_conf,   fuzz_tuning_file};
  if (size > 0 && static_cast<size_t>(data[0] - '0') < kParsers.size())
    kParsers[data[0] - '0']({reinterpret_cast<const char*>(data) + 1, size - 1});
  return 0;
} catch (const Error& error) {
  if (error.status() == RANKFOLD_INTERNAL_ERROR || error.what()[0] == '\0') throw;
  return 0;
}
