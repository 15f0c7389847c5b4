// A launcher gives each process its rank. Most also have a key-value store, which carries rank 0's unique id.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "bootstrap/unique_id.h"
#include "util/backoff.h"

namespace rankfold {

// A connection to a launcher's key-value store.
class Launcher {
 public:
  virtual ~Launcher() = default;
  // Returns rank 0's `text` on all ranks. Call it at most once.
  std::string broadcast(const std::string& text);
  // Each `key` is put once. `value` has at most 900 characters and no whitespace. All ranks call fence()
  // between put() and get().
  virtual void put(const std::string& key, const std::string& value) = 0;
  virtual void fence() = 0;
  virtual std::string get(int source_rank, const std::string& key) = 0;
  virtual void set_deadline(Clock::time_point deadline) = 0;
  // Disconnects, after bootstrap. Before that, the launcher treats an exit as a crash and kills the job.
  virtual void finish() {}

  int rank = 0;
  int size = 1;
};

// Each throws if the launcher does not respond by `deadline`.
std::unique_ptr<Launcher> connect_to_pmi(Clock::time_point deadline);
std::unique_ptr<Launcher> connect_to_pmix(Clock::time_point deadline);
std::unique_ptr<Launcher> connect_to_torch_store(Clock::time_point deadline);

// Both read an environment variable, and throw if it is unset or invalid.
int get_launcher_int(std::string_view variable);
uint16_t get_master_port();

// The name of the launcher whose environment variables are set, or null.
const char* get_launcher_name();

struct Launch {
  UniqueId unique_id;
  int rank;
  int size;
  std::unique_ptr<Launcher> launcher{};  // Null unless the launcher has a key-value store.
};
// Connects to the launcher and obtains the job's unique id.
Launch get_launch_from_environment(const Settings& settings);
// Only connects. If the result has a `launcher`, its `unique_id` is a placeholder.
Launch connect_to_launcher(const Settings& settings);

// This process's rank and the job's size, from environment variables alone.
std::pair<int, int> get_launcher_rank_and_size();

}  // namespace rankfold
