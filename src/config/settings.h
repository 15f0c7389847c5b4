// The typed values of all settings. settings_table.h defines how each is read.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "rankfold/rankfold.h"
#include "util/log.h"

namespace rankfold {

// Each enumeration is in the order of its row's keywords.
enum class Toggle : uint8_t { off, on, automatic };
enum class ExpansionMode : uint8_t { waiting_thread, progress_thread };
enum class TransportKind : uint8_t { automatic, tcp, rdma };
enum class AddressFamily : uint8_t { any, ipv4, ipv6 };
enum class CopyProfileKind : uint8_t { automatic, rep_movsb, vector, no_erms, generic };

inline constexpr size_t kMaxChannels = 64;  // Parallel sockets or queue pairs per connection.

class TuningTable;

struct Settings {
  // Reads `config` (which may be null) and the environment. Throws on an invalid value.
  static Settings load(const rankfold_config* config);

  // The variable that supplied the setting `name`: `name` itself or one of its aliases. For error messages.
  std::string_view get_source(std::string_view name) const;

  size_t buffer_bytes() const { return buffer_megabytes << 20; }
  bool may_use_rdma() const { return transport != TransportKind::tcp; }
  bool avoids_shared_memory() const { return transport != TransportKind::automatic || intra_network; }
  // `suggested`, the count that the hardware suggests, clamped to the configured range.
  size_t get_channel_count(size_t suggested) const {
    return std::max<size_t>({1, min_channels, std::min(max_channels, suggested)});
  }

  // Timeouts, in seconds.
  double connect_timeout{};
  double exec_timeout{};  // 0: no timeout.
  double watchdog_interval{};

  // Execution.
  size_t buffer_megabytes{};
  bool deterministic{};
  ExpansionMode expansion_mode{};
  size_t thread_count{};  // 0: this rank's share of the cores.
  Toggle huge_pages{};
  CopyProfileKind copy_profile{};
  std::string host_algorithm;
  std::string algorithms;
  std::string tuning_file;
  std::shared_ptr<const TuningTable> tuning;  // The contents of tuning_file when the settings were loaded.

  // Transports.
  TransportKind transport{};
  Toggle intra_shm{};
  bool intra_network{};
  bool flow_control{};
  uint32_t window_size{};
  size_t min_channels{};
  size_t max_channels{};

  // Bootstrap.
  std::string rendezvous_address;
  std::string secret;
  std::string host_id;
  bool single_host{};
  int global_rank{};  // -1: the same as the rank.
  std::string address;
  std::string interfaces;
  AddressFamily family{};
  uint16_t base_port{};  // 0: the kernel chooses.
  bool whitelist_disabled{};
  std::string whitelist_file;

  // RDMA.
  bool rdma_disabled{};
  std::string rdma_devices;
  uint8_t traffic_class{};
  uint8_t service_level{};
  uint8_t rdma_timeout{};
  uint8_t rdma_retries{};
  int gid_index{};  // -1: selected by gid_family and gid_range.
  AddressFamily gid_family{};
  std::string gid_range;

  // CUDA.
  bool peer_access_disabled{};
  bool checks_disabled{};

  // Logging and tracing.
  Verbosity debug{};
  std::string debug_topics;
  std::string debug_file;
  bool entry_log{};
  bool diagnose{};
  std::string trace_directory;
  bool profiling{};
  std::string profiling_directory;

  rankfold_dialect dialect = RANKFOLD_DIALECT_NATIVE;
  // Each setting's RANKFOLD_ name, and the variable that supplied its value.
  std::vector<std::pair<std::string_view, std::string_view>> sources;
  // "NAME=value" lines for the version and for the settings that must match on all ranks.
  std::string shared_settings;
};

// The value of the environment variable `name` without surrounding whitespace; empty if it is unset.
std::string_view get_env(std::string_view name);

}  // namespace rankfold
