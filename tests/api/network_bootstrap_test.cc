// Bootstrap over TCP: secrets, unauthenticated connections, ports, whitelists and rendezvous addresses.
#include <hccl/hccl.h>
#include <netinet/in.h>
#include <sys/resource.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <future>
#include <sstream>

#include "api/job.h"
#include "environment.h"

namespace {

sockaddr_in make_loopback_address(uint16_t port) {
  return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
}

// A TCP socket on loopback. Each test has its own network namespace, so it reaches only that test's
// listeners.
class LoopbackSocket {
 public:
  LoopbackSocket() = default;
  LoopbackSocket(const LoopbackSocket&) = delete;
  LoopbackSocket& operator=(const LoopbackSocket&) = delete;
  ~LoopbackSocket() { close(fd_); }
  bool connect_to(uint16_t port) const { return call_with_address(connect, port); }
  bool listen_on(uint16_t port) const { return call_with_address(bind, port) && listen(fd_, 1) == 0; }
  void send_text(std::string_view text) const { send(fd_, text.data(), text.size(), MSG_NOSIGNAL); }

 private:
  bool call_with_address(auto function, uint16_t port) const {
    const sockaddr_in address = make_loopback_address(port);
    return function(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  }
  int fd_ = socket(AF_INET, SOCK_STREAM, 0);
};

class TemporaryDirectory {
 public:
  TemporaryDirectory() { create_directories(path); }
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory() { remove_all(path); }
  // Replaces the content of file.json, and returns its path.
  std::string write_json(const std::string& text) const {
    std::ofstream(path / "file.json") << text;
    return path / "file.json";
  }
  const std::filesystem::path path = testing::TempDir() + "rankfold-test-" + std::to_string(getpid());
};

void expect_init_error_on_all_ranks(const Job& job, const testing::Matcher<std::string>& matcher) {
  const rankfold_unique_id id = job.make_unique_id();
  run_ranks(job.size, job.mode,
            [&](int rank) { EXPECT_THAT(format_result([&] { job.create_comm(id, rank); }), matcher); });
}

TEST(NetworkBootstrap, ErrorsNameMissingRanksMismatchedSettingsAndUnreachableServers) {
  const Job job = make_multi_host_job({0, 0, 1, 1, 2}, {"RANKFOLD_CONNECT_TIMEOUT=1"});
  const rankfold_unique_id id = job.make_unique_id();
  run_ranks(2, RankMode::threads, [&](int index) {
    EXPECT_THAT(format_result([&] { job.create_comm(id, 1 + index); }),
                AllOf(HasSubstr("timeout"), HasSubstr("ranks 0, 3-4 of 5")));
  });
  const rankfold_unique_id second_id = job.make_unique_id();
  run_ranks(2, RankMode::threads, [&](int rank) {
    const Job mismatched_job =
        make_multi_host_job({0, 1}, {rank == 0 ? "RANKFOLD_ALGO=ring" : "RANKFOLD_ALGO=Tree"});
    EXPECT_THAT(format_result([&] { mismatched_job.create_comm(second_id, rank); }),
                AllOf(HasSubstr("RANKFOLD_ALGO=ring"), HasSubstr("rank 1"), HasSubstr("RANKFOLD_ALGO=tree")));
  });
  EXPECT_THAT(format_result([&] { job.create_comm(second_id, 0); }),
              AllOf(HasSubstr("can't reach"), HasSubstr("127.0.0.1:"), HasSubstr("refused")));
}

TEST(NetworkBootstrap, ErrorNamesARankThatDiesDuringInitialization) {
  const Job job = make_multi_host_job({0, 1, 2}, {}, RankMode::processes);
  const rankfold_unique_id id = job.make_unique_id();
  const auto run_rank = [&](int rank) {
    const auto try_create_comm = [&] { return format_result([&] { job.create_comm(id, rank); }); };
    // Two threads initialize as rank 1. When one is rejected as a duplicate, the other is known to be
    // connected.
    if (rank == 1)
      return run_ranks(2, RankMode::threads, [&](int) {
        try_create_comm();
        kill_this_rank();
      });
    EXPECT_THAT(try_create_comm(),
                AllOf(HasSubstr("rank 1 (host"), HasSubstr("exited or aborted during bootstrap")));
  };
  run_ranks(2, job.mode, run_rank, {1});
}

TEST(NetworkBootstrap, UnauthenticatedConnectionsAndWrongSecretsDoNotFailTheJob) {
  const auto make_job_with_secret = [](const char* secret) {
    return make_multi_host_job({0, 1}, {"RANKFOLD_COMM_ID=127.0.0.1:4000", "RANKFOLD_IF_BASE_PORT=5000",
                                        std::string("RANKFOLD_SECRET=") + secret});
  };
  const Job job = make_job_with_secret("correct-value");
  std::promise<void> connections_opened;
  const std::jthread rank_0([&] {
    const Comm comm = job.create_comm(job.make_unique_id(), 0);
    connections_opened.get_future().wait();
    verify_all_reduce(comm, 100'000);
  });
  std::array<LoopbackSocket, 600> unauthenticated_sockets;
  const auto open_unauthenticated_connections = [](std::span<LoopbackSocket> sockets, uint16_t port) {
    for (size_t index = 0; index < sockets.size(); ++index) {
      ASSERT_TRUE(wait_until([&] { return sockets[index].connect_to(port); }));
      if (index % 6 < 2)
        sockets[index].send_text(index % 6 == 0 ? "abc"
                                                : "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n");
    }
    LoopbackSocket().connect_to(port);
  };
  open_unauthenticated_connections(std::span(unauthenticated_sockets).first(300), 4000);
  const std::string rejection = format_result([&] {
    make_job_with_secret("incorrect-value")
        .create_comm(make_job_with_secret("incorrect-value").make_unique_id(), 1);
  });
  EXPECT_THAT(rejection, AllOf(HasSubstr("different secret"), HasSubstr("RANKFOLD_SECRET"),
                               Not(HasSubstr("incorrect-value"))));
  const Comm comm = job.create_comm(job.make_unique_id(), 1);
  open_unauthenticated_connections(std::span(unauthenticated_sockets).subspan(300, 150), 5000);
  open_unauthenticated_connections(std::span(unauthenticated_sockets).last(150), 5001);
  connections_opened.set_value();
  verify_all_reduce(comm, 100'000);
}

TEST(NetworkBootstrap, DuplicateRankDoesNotFailTheJob) {
  const Job job = make_multi_host_job({0, 1});
  const rankfold_unique_id id = job.make_unique_id();
  std::promise<std::string> rejection;
  run_ranks(3, RankMode::threads, [&](int index) {
    if (index == 2) {
      EXPECT_THAT(rejection.get_future().get(), HasSubstr("has joined already"));
    }
    const std::string result = format_result([&] { verify_all_reduce(job.create_comm(id, index / 2), 5); });
    if (result != "ok") rejection.set_value(result);
  });
}

TEST(NetworkSettings, BasePortLimitsListenersAndErrorsNameBusyPorts) {
  const ScopedEnv base_port("HCCL_IF_BASE_PORT", "6000");  // Below the ephemeral port range.
  const ScopedEnv family("HCCL_SOCKET_FAMILY", "af_inet");
  const auto make_hccl_host_job = [](const std::vector<int>& hosts,
                                     const std::vector<std::string>& settings = {}) {
    return make_multi_host_job(hosts, settings).with_dialect(RANKFOLD_DIALECT_HCCL);
  };
  std::array<LoopbackSocket, 16> busy_ports;
  for (int offset = 0; offset < 13; ++offset) ASSERT_TRUE(busy_ports[offset].listen_on(6000 + offset));
  make_hccl_host_job({0, 1}).run([](Comm& comm) {
    EXPECT_TRUE(LoopbackSocket().connect_to(6014) && LoopbackSocket().connect_to(6015));
    comm.barrier();
  });
  ASSERT_TRUE(wait_until([] { return !LoopbackSocket().connect_to(6013); }))
      << "the rendezvous server still listens";
  make_hccl_host_job({0, 1}).run([](Comm& comm) { verify_all_reduce(comm, 3); });
  expect_init_error_on_all_ranks(make_hccl_host_job({0, 1, 2}),
                                 AllOf(HasSubstr("ports 6000 to 6015"), HasSubstr("HCCL_IF_BASE_PORT")));
  const Job job_on_busy_port =
      make_hccl_host_job({0}, {"RANKFOLD_COMM_ID=localhost:6000", "RANKFOLD_SECRET=s"});
  expect_init_error_on_all_ranks(job_on_busy_port, AllOf(HasSubstr("port 6000"), HasSubstr("in use")));
}

TEST(NetworkSettings, WhitelistAdmitsOnlyListedAddresses) {
  const TemporaryDirectory directory;
  const ScopedEnv enabled("HCCL_WHITELIST_DISABLE", "0");
  const ScopedEnv family("HCCL_SOCKET_FAMILY", "AF_INET");
  const Job job = make_multi_host_job({0, 1}).with_dialect(RANKFOLD_DIALECT_HCCL);
  EXPECT_THAT(format_result([&] { job.make_unique_id(); }), HasSubstr("HCCL_WHITELIST_FILE"));
  const ScopedEnv whitelist_file("HCCL_WHITELIST_FILE", directory.path / "file.json");
  EXPECT_THAT(format_result([&] { job.make_unique_id(); }), HasSubstr("can't be read"));
  directory.write_json(R"({"host_ip": ["127.0.0"]})");
  EXPECT_THAT(format_result([&] { job.make_unique_id(); }), HasSubstr("not an IP address"));
  directory.write_json(R"({"host_ip": ["127.0.0.9"], "device_ip": []})");
  expect_init_error_on_all_ranks(job, HasSubstr("not on its whitelist"));
  directory.write_json("\xef\xbb\xbf{\r\n\r\n \"host_ip\": [\" 127.0.0.1 \"]\r\n}\r\n");
  job.run([](Comm& comm) { verify_all_reduce(comm, 3); });
}

TEST(NetworkSettings, InterfaceFilterMustMatchAnAddress) {
  const auto try_make_id = [](const char* setting) {
    return format_result([&] { make_multi_host_job({0}, {setting}).make_unique_id(); });
  };
  EXPECT_THAT(try_make_id("RANKFOLD_SOCKET_IFNAME=eth,enp"),
              AllOf(HasSubstr("IFNAME=eth,enp"), HasSubstr("lo 127.0.0.1")));
  EXPECT_THAT(try_make_id("RANKFOLD_SOCKET_IFNAME==l"), HasSubstr("no address"));
  EXPECT_THAT(try_make_id("RANKFOLD_SOCKET_IFNAME=^l"), HasSubstr("no address"));
  EXPECT_THAT(try_make_id("RANKFOLD_IF_IP=127.0.0.77"), HasSubstr("RANKFOLD_IF_IP=127.0.0.77"));
  EXPECT_THAT(try_make_id("RANKFOLD_COMM_ID=::1:80"), HasSubstr("[ipv6]:port"));
  for (const char* valid_setting : {"RANKFOLD_SOCKET_IFNAME=eth\xef\xbc\x8c l", "RANKFOLD_SOCKET_IFNAME=^=l",
                                    "RANKFOLD_SOCKET_IFNAME==lo"}) {
    EXPECT_EQ(try_make_id(valid_setting), "ok");
  }
}

TEST(Rendezvous, NcclCommIdNeedsNoIdExchangeAndCreatesAnOwnerOnlySecret) {
  const TemporaryDirectory directory;
  const ScopedEnv home("HOME", directory.path);
  const ScopedEnv comm_id("NCCL_COMM_ID", "[::1]:4321");
  const Job job = make_multi_host_job({0, 1, 1}).with_dialect(RANKFOLD_DIALECT_NCCL);
  run_ranks(job.size, job.mode, [&](int rank) {
    if (rank == 0) std::this_thread::sleep_for(200ms);
    for (int round = 0; round < 2; ++round) verify_all_reduce(job.create_comm(job.make_unique_id(), rank), 3);
  });
  using std::filesystem::perms;
  EXPECT_EQ(status(directory.path / ".rankfold/secret").permissions(),
            perms::owner_read | perms::owner_write);
}

TEST(Rendezvous, RankTableInitializesOneOrSeveralServers) {
  const TemporaryDirectory directory;
  const ScopedEnv secret("RANKFOLD_SECRET", "test");
  for (const char* table :
       {R"({"status": "completed", "version": "1.0", "server_count": "1", "server_list": [{"server_id": "a",
                                "device": [{"device_id": "0", "rank_id": "1"}, {"device_id": "1", "rank_id": "0"}]}]})",
        "\xef\xbb\xbf{\"server_count\": 2,\r\n\r\n\"server_list\": [{\"server_id\": \"b\", \"device\": "
        "[{\"rank_id\": 1}]},"
        R"({"server_id": "a", "host_ip": "127.0.0.1", "device": [{"rank_id": " 0", "extra": {}}]}]})"}) {
    const std::string path = directory.write_json(table);
    run_ranks(2, RankMode::threads, [&](int rank) {
      HcclComm comm = nullptr;
      ASSERT_EQ(HcclCommInitClusterInfo(path.c_str(), rank, &comm), HCCL_SUCCESS);
      verify_all_reduce(Comm(static_cast<rankfold_comm*>(comm)), 100);
    });
  }
}

TEST(Rendezvous, InvalidRankTableIsRejectedWithTheReason) {
  const TemporaryDirectory directory;
  for (
      const auto& [table, reason] : std::vector<std::pair<std::string, std::string>>{
          {"{", "must be JSON"},
          {std::string(100, '['), "nested"},
          {"[]", "server_list"},
          {R"({"status": "initializing"})", "wait until"},
          {R"({"server_count": 2, "server_list": [{}]})", "server_count is 2"},
          {R"({"server_list": [{"device": [{"rank_id": "x"}]}]})", "whole number"},
          {R"({"server_list": [{"device": [{"rank_id": 0}, {"rank_id": "0"}]}]})", "rank_id 0 twice"},
          {R"({"server_list": [{"device": [{"rank_id": 0}, {"rank_id": 2}]}]})", "no rank_id 1"},
          {R"({"server_list": [{"server_id": "1", "device": [{"rank_id": 0}]}, {"device": [{"rank_id": 1}]}]})",
           "host_ip"}}) {
    rankfold_comm* comm = nullptr;
    EXPECT_THAT(format_result(rankfold_comm_create_from_rank_table(&comm, directory.write_json(table).c_str(),
                                                                   0, nullptr)),
                AllOf(HasSubstr("file.json"), HasSubstr(reason)));
  }
}

// Runs an all-to-all on 32 ranks over TCP under RLIMIT_NOFILE `limit`. Returns one result line per rank.
std::string run_with_fd_limit(const rlimit& limit, int preopened_fd_count) {
  const Job job = make_multi_host_job(
      std::vector<int>(32), {"RANKFOLD_TRANSPORT=tcp", "RANKFOLD_CONNECT_TIMEOUT=30"}, RankMode::processes);
  const rankfold_unique_id id = job.make_unique_id();
  const TemporaryDirectory directory;
  run_ranks(job.size, job.mode, [&](int rank) {
    for (int index = 0; index < preopened_fd_count; ++index) dup(0);
    std::ofstream results(directory.path / "results", std::ios::app);
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    results << format_result([&] {
                 const Comm comm = job.create_comm(id, rank);
                 std::vector<int> values(1024, rank);
                 comm.all_to_all(values, values);
                 EXPECT_EQ(values[1000], 31);
               }) + "\n";
  });
  return read_text_file(directory.path / "results");
}

TEST(Limits, NetworkJobRaisesTheDescriptorLimitOrReportsIt) {
  if (RANKFOLD_SANITIZED) GTEST_SKIP() << "sanitizers open additional descriptors";
  std::string all_ok;
  for (int rank = 0; rank < 32; ++rank) all_ok += "ok\n";
  EXPECT_EQ(run_with_fd_limit({32, 4096}, 0), all_ok);
  EXPECT_EQ(run_with_fd_limit({1110, 4096}, 1100), all_ok);
  std::istringstream lines(run_with_fd_limit({32, 32}, 0));
  int line_count = 0;
  for (std::string line; std::getline(lines, line); ++line_count)
    EXPECT_THAT(line, AllOf(HasSubstr("may open 32 files"), HasSubstr("ulimit -n")));
  EXPECT_EQ(line_count, 32);
}

}  // namespace
