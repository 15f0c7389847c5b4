// Read-only checks of the local host and environment.
#pragma once

#include "doctor/doctor.h"
#include "doctor/findings.h"
#include "doctor/system_files.h"
#include "env.h"
#include "text.h"

namespace rankfold::tools::doctor {

struct Address {
  std::string interface;
  std::string ip;
  bool is_loopback = false;
};

// An RDMA port in any state, evaluated against the current settings.
struct RdmaPort {
  Path directory;
  bool is_allowed = false;
  bool has_suitable_gid = false;
};

struct HostInfo {
  rankfold_dialect dialect{};
  // Size of the job that limits are checked for.
  int ranks = 1;
  int local_rank_count = 1;
  IndexSet process_cpus;
  IndexSet cpus;  // Union over the local ranks.

  std::vector<Setting> settings;
  std::vector<Setting> shadowed_settings;  // Each setting with its source variable unset.
  // See rankfold_host_facts().
  std::vector<std::string> must_match;
  std::string settings_error;
  std::string address_error;
  std::vector<Address> addresses;
  std::vector<RdmaPort> rdma_ports;
  std::vector<std::string> cgroups;
  double cpu_quota = 0;

  bool spans_hosts() const { return ranks > local_rank_count; }
  bool is_rdma_enabled() const;
  const Setting& get_setting(std::string_view name) const;
  // Returns 0 if the value is invalid.
  int get_integer(std::string_view name) const { return std::atoi(get_setting(name).value.c_str()); }
};

// Temporarily modifies the environment, so the process must be single-threaded.
std::vector<Setting> find_shadowed_settings(const HostInfo& host);
// Returns a shell command that resets `setting` to its default.
std::string make_unset_command(const Setting& setting);

void check_variables(const HostInfo& host, Findings& findings);
void check_addresses(const HostInfo& host, Findings& findings);

void check_backlogs(const HostInfo& host, Findings& findings);
void check_descriptors(const HostInfo& host, Findings& findings);
void check_locked_memory(const HostInfo& host, Findings& findings);
void check_cgroups(const HostInfo& host, Findings& findings);
void check_huge_pages(const HostInfo& host, Findings& findings);

void check_cores(const HostInfo& host, Findings& findings);
void check_governor(const HostInfo& host, Findings& findings);
void check_numa(const HostInfo& host, Findings& findings);
void check_interrupts(const HostInfo& host, Findings& findings);

inline constexpr const char* kRdmaReadySummary = "the RDMA ports are ready";
void check_rdma(const HostInfo& host, Findings& findings);
void check_gpu_driver(const HostInfo& host, Findings& findings);
void check_library_path(const HostInfo& host, Findings& findings);

// Slot counts of a hostfile; 0 if it is invalid.
struct Slots {
  int total = 0;
  int max_per_host = 0;
};
Slots check_hostfile(const Path& file, const std::string& mpirun, Findings& findings);

}  // namespace rankfold::tools::doctor
