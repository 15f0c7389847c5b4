#include "doctor/doctor.h"

#include <sys/stat.h>

#include <algorithm>
#include <format>

#include "doctor/consistency.h"
#include "doctor/output.h"

namespace rankfold::tools::doctor {
namespace {

HostInfo read_host_info(const rankfold_config& config) {
  const Json info = call_json_api([&](const char** json) { return rankfold_host_facts(json, &config); });
  HostInfo host;
  host.dialect = config.dialect;
  host.process_cpus = host.cpus = parse_list(read_field("/proc/self/status", "Cpus_allowed_list:"));
  host.settings = read_settings(config.dialect);
  host.shadowed_settings = find_shadowed_settings(host);
  host.must_match = info.at("must_agree");
  host.settings_error = info.at("settings_problem");
  host.address_error = info.at("address_problem");
  for (const Json& address : info.at("addresses"))
    host.addresses.push_back({address.at("interface"), address.at("ip"), address.at("is_loopback")});
  for (const Json& port : info.at("rdma_ports"))
    host.rdma_ports.push_back(
        {get_string(port, "folder"), port.at("is_allowed"), port.at("has_suitable_gid")});
  host.cgroups = info.at("cgroups");
  host.cpu_quota = info.at("cpu_quota");
  return host;
}

// As in the library, ranks are on the same host if they share a network namespace (and thus abstract Unix
// sockets), regardless of host name.
JobLayout gather_layout(const Session& session, const HostInfo& host) {
  struct stat network{};
  stat("/proc/self/ns/net", &network);
  // The keys must stay stable, so that a job of mixed versions can report the mismatch.
  const Json local_value{{"place", std::format("{} {} {}", read_first_line("/proc/sys/kernel/random/boot_id"),
                                               network.st_ino, host.get_setting("RANKFOLD_HOSTID").value)},
                         {"name", get_host_name()},
                         {"address", host.addresses.empty() ? "" : host.addresses[0].ip},
                         {"cpus", format_list(host.process_cpus)}};
  JobLayout layout;
  std::map<std::string, int> host_indices;
  for (const Json& peer_value : session.gather(local_value)) {
    const auto [entry, is_new] = host_indices.try_emplace(peer_value.at("place"), layout.hosts());
    if (is_new) {
      const std::string name = peer_value.at("name");
      const bool is_duplicate = std::ranges::contains(layout.names, name);
      layout.names.push_back(is_duplicate ? std::format("{}#{}", name, entry->second) : name);
      layout.addresses.push_back(peer_value.at("address"));
      layout.cpus.push_back(peer_value.at("cpus"));
    }
    layout.host_of.push_back(entry->second);
    std::string& cpus = layout.cpus[entry->second];
    cpus = format_list(parse_list(std::format("{},{}", cpus, get_string(peer_value, "cpus"))));
  }
  return session.broadcast(layout);
}

// The job size comes from the flags, else the launcher, else the hostfile.
Findings check_host(HostInfo host, const Options& options, int rank, const std::string& name) {
  Findings findings;
  const bool is_single_rank = host.ranks == 1;
  const std::string hostfile =
      options.hostfile.empty() && is_single_rank && path_exists("hostfile") ? "hostfile" : options.hostfile;
  const Slots slots =
      rank == 0 && !hostfile.empty() ? check_hostfile(hostfile, options.mpirun, findings) : Slots{};
  if (is_single_rank && slots.total > 0)
    std::tie(host.ranks, host.local_rank_count) = std::pair(slots.total, slots.max_per_host);
  if (options.ranks_per_host > 0) host.local_rank_count = options.ranks_per_host;
  host.ranks = options.ranks > 0 ? options.ranks : std::max(host.ranks, host.local_rank_count);
  host.local_rank_count = std::min(host.local_rank_count, host.ranks);
  for (const auto run_check :
       {check_variables, check_addresses, check_backlogs, check_descriptors, check_locked_memory,
        check_cgroups, check_cores, check_governor, check_numa, check_interrupts, check_huge_pages,
        check_rdma, check_gpu_driver, check_library_path}) {
    run_check(host, findings);
  }
  for (Finding& finding : findings) finding.host = name;
  return findings;
}

// Deduplicates the findings of all ranks. A check passes on a host only if it passes on all of its ranks.
Findings merge_findings(const std::vector<Json>& lists) {
  Findings merged;
  std::set<std::array<std::string, 3>> seen;
  std::set<std::array<std::string, 2>> failed;
  for (const Json& list : lists) {
    for (const Finding& finding : list.get<Findings>()) {
      if (seen.insert({finding.host, finding.check, finding.summary}).second) merged.push_back(finding);
      if (finding.severity != Severity::ok) failed.insert({finding.host, finding.check});
    }
  }
  std::erase_if(merged, [&](const Finding& finding) {
    return finding.severity == Severity::ok && failed.contains({finding.host, finding.check});
  });
  return merged;
}

// Creates `comm` and runs one all-reduce. Returns an error message, or "" on success.
std::string initialize_and_reduce(const Session& session, const JobLayout& layout, const Options& options,
                                  Comm& comm) try {
  const std::string connect_timeout = std::format("RANKFOLD_CONNECT_TIMEOUT={}", options.timeout_seconds);
  const std::string exec_timeout = std::format("RANKFOLD_EXEC_TIMEOUT={}", options.timeout_seconds);
  const std::array<const char*, 6> settings{connect_timeout.c_str(), exec_timeout.c_str(),
                                            "RANKFOLD_TRACE_DIR=", "RANKFOLD_PROFILING=0",
                                            layout.hosts() == 1 ? "RANKFOLD_SINGLE_HOST=1" : nullptr};
  const rankfold_config config{sizeof config, options.dialect, "doctor", settings.data()};
  rankfold_unique_id id;
  check(rankfold_survey_unique_id(session.get(), layout.hosts() == 1 ? 1 : 0, &id));
  std::vector<int64_t> values(16384, session.rank() + 1);
  comm = Comm(id, session.rank(), session.size(), &config);
  comm.all_reduce(values, values);
  const int64_t expected_sum = int64_t{session.size()} * (session.size() + 1) / 2;
  return std::ranges::count(values, expected_sum) == std::ssize(values) ? ""
                                                                        : "an all-reduce gave a wrong sum";
} catch (const Error& error) {
  return error.what();
}

void check_initialization(const Session& session, const JobLayout& layout, const Options& options,
                          Findings& findings) {
  Check check(findings, "join");
  if (session.broadcast(count_findings(findings, Severity::fault)) != 0) return;
  Comm comm;  // Must stay alive until all ranks pass the broadcast.
  const std::vector<Json> error_messages =
      session.gather(initialize_and_reduce(session, layout, options, comm));
  session.broadcast(nullptr);
  const auto first = std::ranges::find_if(
      error_messages, [](const Json& error_message) { return !error_message.get<std::string>().empty(); });
  if (first != error_messages.end())
    check.add(Severity::fault, "communicator initialization or all-reduce failed", *first);
  const std::string transport =
      comm ? rankfold_comm_transport(comm.get(), layout.get_leader(layout.hosts() - 1)) : "";
  const auto ready_hosts = std::ranges::count_if(
      findings, [](const Finding& finding) { return finding.summary == kRdmaReadySummary; });
  if (transport == "tcp" && ready_hosts == layout.hosts()) {
    check.add(Severity::warning, "all hosts have RDMA, but the ranks fell back to TCP",
              "with RANKFOLD_TRANSPORT=rdma, `rankfold doctor` reports the cause",
              "export RANKFOLD_TRANSPORT=rdma");
  }
  check.pass_if_no_findings(
      "communicator initialization and all-reduce succeeded",
      std::format("{} on {}{}", format_count(session.size(), "rank"), format_count(layout.hosts(), "host"),
                  layout.hosts() > 1 ? ", over " + transport : ""));
}

void check_job(const Session& session, HostInfo& host, const Options& options, Diagnosis& diagnosis) {
  const JobLayout layout = gather_layout(session, host);
  const int host_index = layout.host_of[session.rank()];
  host.local_rank_count = static_cast<int>(std::ranges::count(layout.host_of, host_index));
  host.cpus = parse_list(layout.cpus[host_index]);
  Findings& findings = diagnosis.findings;
  findings = check_host(host, options, session.rank(), layout.names[host_index]);
  if (const std::vector<Json> lists = session.gather(findings); session.is_root()) {
    findings = merge_findings(lists);
    for (int rank = 0; rank < session.size(); ++rank)
      diagnosis.hosts[rank] = layout.names[layout.host_of[rank]];
  }
  check_consistency(session, layout, host, findings);
  if (layout.hosts() > 1) {
    diagnosis.probes = probe_links(session, layout, findings);
    check_links(diagnosis.probes, layout, options, host.get_integer("RANKFOLD_IF_BASE_PORT"), findings);
  }
  check_initialization(session, layout, options, findings);
}

}  // namespace

int run(const Options& options) {
  const rankfold_config config{sizeof config, options.dialect, nullptr, nullptr};
  HostInfo host;
  Diagnosis diagnosis;
  try {
    host = read_host_info(config);
  } catch (const Error& error) {
    diagnosis.hosts[0] = get_host_name();
    Check(diagnosis.findings, "variables")
        .add(Severity::fault, "the settings can't be read", error.what(),
             "unset NCCL_CONF_FILE RANKFOLD_CONF_FILE", get_host_name());
    print_diagnosis(diagnosis, options);
    return EXIT_FAILURE;
  }
  int rank = 0;
  std::optional<Session> session;
  try {
    check(rankfold_launcher_place(&rank, &host.ranks));
    session.emplace(options.timeout_seconds, config);
    host.ranks = session->size();
    check_job(*session, host, options, diagnosis);
  } catch (const Error& error) {  // Without a session, each rank prints its local findings.
    if (diagnosis.findings.empty()) diagnosis.findings = check_host(host, options, rank, get_host_name());
    diagnosis.hosts.try_emplace(rank, get_host_name());
    Check(diagnosis.findings, "join")
        .add(Severity::fault, "rendezvous failed, so this report covers only this rank", error.what());
    print_diagnosis(diagnosis, options);
    return EXIT_FAILURE;
  }
  if (session->is_root()) print_diagnosis(diagnosis, options);
  // The broadcast follows the output, because a launcher may kill all ranks when one exits with an error.
  return session->broadcast(count_findings(diagnosis.findings, Severity::fault)) == 0 ? EXIT_SUCCESS
                                                                                      : EXIT_FAILURE;
}

}  // namespace rankfold::tools::doctor
