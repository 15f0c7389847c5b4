// The PMI-1 wire protocol, which MPICH's and Intel's mpirun and `srun --mpi=pmi2` all implement.
#include <format>

#include "bootstrap/launchers/launcher.h"
#include "net/blocking_socket.h"
#include "util/text.h"

namespace rankfold {
namespace {

class PmiLauncher : public Launcher {
 public:
  explicit PmiLauncher(Clock::time_point deadline)
      : socket_(get_launcher_int("PMI_FD"), "the launcher (PMI_FD)", deadline) {
    rank = get_launcher_int("PMI_RANK");
    size = get_launcher_int("PMI_SIZE");
    run_command("init pmi_version=1 pmi_subversion=1");
    kvs_name_ = run_command("get_my_kvsname", "kvsname");
  }

  void put(const std::string& key, const std::string& value) override {
    run_command(std::format("put {} value={}", format_key(key), value));
  }
  void fence() override { run_command("barrier_in"); }
  std::string get(int /*source_rank*/, const std::string& key) override {
    return run_command("get " + format_key(key), "value");
  }
  void set_deadline(Clock::time_point deadline) override { socket_.set_deadline(deadline); }

  void finish() override {
    socket_.set_deadline(make_deadline(60));
    run_command("finalize");
  }

 private:
  std::string format_key(const std::string& key) const {
    return std::format("kvsname={} key={}", kvs_name_, key);
  }

  // Returns the value of `reply_key` in the reply, which is a line of key=value words.
  std::string run_command(std::string_view command, std::string_view reply_key = "cmd") {
    socket_.write(std::format("cmd={}\n", command));
    const std::string reply = socket_.read_line();
    std::optional<std::string_view> value;
    bool is_rejected = false;
    for (const std::string_view word : split_list(reply, ' ')) {
      is_rejected |= word.starts_with("rc=") && word != "rc=0";
      if (word.starts_with(std::format("{}=", reply_key))) value = word.substr(reply_key.size() + 1);
    }
    if (is_rejected || !value)
      throw_error(RANKFOLD_SYSTEM_ERROR, "the launcher rejected the PMI command {}", split(command, ' ')[0]);
    return std::string(*value);
  }

  net::BlockingSocket socket_;
  std::string kvs_name_;
};

}  // namespace

std::unique_ptr<Launcher> connect_to_pmi(Clock::time_point deadline) {
  return std::make_unique<PmiLauncher>(deadline);
}

}  // namespace rankfold
