// A client of torchrun's TCPStore at MASTER_ADDR:MASTER_PORT, in the protocol of PyTorch 2.2 and later.

#include <cstring>
#include <format>
#include <thread>

#include "bootstrap/launchers/launcher.h"
#include "net/blocking_socket.h"

namespace rankfold {
namespace {

using namespace std::chrono_literals;

enum StoreCommand : uint8_t { kValidate = 0, kSet = 1, kGet = 3, kWait = 6 };
constexpr uint32_t kValidationMagic = 0x3c85f7ce;

template <class Number>
std::string encode_number(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string encode_string(const std::string& bytes) { return encode_number(uint64_t{bytes.size()}) + bytes; }

UniqueFd connect_to_store(Clock::time_point deadline) {
  const std::string_view host = get_env("MASTER_ADDR");
  const uint16_t port = get_master_port();
  for (auto timeout = 250ms; Clock::now() < deadline; timeout = std::min(2 * timeout, 4000ms)) {
    for (const net::Address& address : net::Address::resolve(host, port)) {
      UniqueFd socket = net::open_socket(address);
      const sockaddr_storage target = address.to_sockaddr();
      const auto try_connect = [&] {
        return connect(socket.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0;
      };
      if (try_connect() ||
          (wait_for_fd(socket.get(), POLLOUT, std::min(deadline, Clock::now() + timeout)) && try_connect()))
        return socket;
    }
    std::this_thread::sleep_for(50ms);
  }
  throw_error(RANKFOLD_TIMEOUT, "cannot reach torchrun's store at {}:{}; check MASTER_ADDR and the firewall",
              host, port);
}

class TorchStore : public Launcher {
 public:
  explicit TorchStore(Clock::time_point deadline)
      : fd_(connect_to_store(deadline)),
        socket_(fd_.get(), "torchrun's store, where rank 0 publishes the unique id,", deadline) {
    rank = get_launcher_int("RANK");
    size = get_launcher_int("WORLD_SIZE");
    socket_.write(encode_number(kValidate) + encode_number(kValidationMagic));
  }

  void put(const std::string& name, const std::string& value) override {
    socket_.write(encode_number(kSet) + encode_key(name) + encode_string(value));
  }
  void fence() override {}  // get() blocks until its key exists.
  void set_deadline(Clock::time_point deadline) override { socket_.set_deadline(deadline); }

  std::string get(int /*source_rank*/, const std::string& name) override {
    const std::string key = encode_key(name);
    socket_.write(encode_number(kWait) + encode_number(uint64_t{1}) + key);
    socket_.read(1);
    socket_.write(encode_number(kGet) + key);
    uint64_t length = 0;
    std::memcpy(&length, socket_.read(sizeof length).data(), sizeof length);
    return socket_.read(length);
  }

 private:
  // The store outlives a restart of the ranks, so keys include the restart count.
  static std::string encode_key(const std::string& name) {
    return encode_string(std::format("/rankfold/{}/{}/{}", get_env("TORCHELASTIC_RUN_ID"),
                                     get_env("TORCHELASTIC_RESTART_COUNT"), name));
  }

  UniqueFd fd_;
  net::BlockingSocket socket_;
};

}  // namespace

std::unique_ptr<Launcher> connect_to_torch_store(Clock::time_point deadline) {
  return std::make_unique<TorchStore>(deadline);
}

}  // namespace rankfold
