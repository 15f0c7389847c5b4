// Checks of CPU affinity, NUMA placement, IRQ affinity and the CPU frequency governor.

#include <format>
#include <map>

#include "doctor/host_checks.h"

namespace rankfold::tools::doctor {
namespace {

// Returns the CPUs of each NUMA node, omitting nodes without CPUs.
std::map<int, IndexSet> read_numa_nodes() {
  std::map<int, IndexSet> nodes;
  for (const Path& node : list_directory("/sys/devices/system/node")) {
    const IndexSet cpus = parse_list(read_first_line(node / "cpulist"));
    if (!cpus.empty()) nodes[std::atoi(node.filename().c_str() + std::string_view("node").size())] = cpus;
  }
  return nodes;
}

struct Nic {
  std::string name;
  Path device;
  int node;
};

// Returns the NIC of the first address that ranks advertise.
std::optional<Nic> find_primary_nic(const HostInfo& host) {
  if (host.addresses.empty() || host.addresses[0].is_loopback) return std::nullopt;
  const std::string& name = host.addresses[0].interface;
  Path device = Path("/sys/class/net") / name / "device";
  if (!path_exists(device / "numa_node")) device /= "..";  // A virtio NIC is below its PCI device.
  return Nic{name, device, static_cast<int>(read_number(device / "numa_node").value_or(-1))};
}

}  // namespace

void check_cores(const HostInfo& host, Findings& findings) {
  Check check(findings, "cores");
  const std::string evidence =
      std::format("{} on CPUs {}", format_count(host.local_rank_count, "rank"), format_list(host.cpus));
  if (std::ssize(host.cpus) < host.local_rank_count) {
    const IndexSet online = parse_list(read_first_line("/sys/devices/system/cpu/online"));
    check.add(
        Severity::warning, "ranks outnumber their CPUs, so each call waits for the scheduler",
        evidence + (online.size() > host.cpus.size() ? "; check the launcher's binding" : "; start fewer"),
        online.size() > host.cpus.size() ? std::format("taskset -cp {} $$", format_list(online)) : "");
  }
  check.pass_if_no_findings("each rank has a CPU", evidence);
}

void check_governor(const HostInfo& host, Findings& findings) {
  std::map<std::string, IndexSet> by_governor;
  for (const int cpu : host.cpus) {
    const Path policy = std::format("/sys/devices/system/cpu/cpu{}/cpufreq", cpu);
    // With hardware-managed P-states the governor reads "powersave", and the energy preference sets the
    // frequency.
    if (read_first_line(policy / "energy_performance_preference") != "performance")
      by_governor[read_first_line(policy / "scaling_governor")].insert(cpu);
  }
  Check check(findings, "governor");
  for (const auto& [governor, cpus] : by_governor) {
    if (governor.empty() || governor == "performance") continue;
    check.add(Severity::warning, "the CPU governor slows cores while their ranks wait",
              std::format("scaling_governor is {} on CPUs {}", governor, format_list(cpus)),
              "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor");
  }
  check.pass_if_no_findings("no governor slows the CPUs");
}

void check_numa(const HostInfo& host, Findings& findings) {
  Check check(findings, "numa");
  const std::map<int, IndexSet> nodes = read_numa_nodes();
  if (nodes.size() < 2) return check.pass_if_no_findings("there is one NUMA node");
  IndexSet process_nodes;
  for (const auto& [node, cpus] : nodes) {
    if (has_overlap(cpus, host.process_cpus)) process_nodes.insert(node);
  }
  const std::string affinity = std::format("a rank may run on CPUs {}, of node {}",
                                           format_list(host.process_cpus), format_list(process_nodes));
  if (process_nodes.size() > 1 && host.local_rank_count > 1) {
    check.add(Severity::warning, "ranks are not bound, so they can move away from their memory", affinity,
              "export HYDRA_BINDING=numa OMPI_MCA_hwloc_base_binding_policy=numa SLURM_CPU_BIND=ldoms");
  }
  const IndexSet memory = parse_list(read_field("/proc/self/status", "Mems_allowed_list:"));
  if (process_nodes.size() == 1 && !memory.empty() && !has_overlap(process_nodes, memory)) {
    check.add(Severity::warning, "a rank's memory is on another NUMA node than its CPUs",
              std::format("{}, but its cpuset.mems is {}", affinity, format_list(memory)));
  }
  const std::optional<Nic> nic = find_primary_nic(host);
  if (nic && nodes.contains(nic->node) && !has_overlap(nodes.at(nic->node), host.cpus)) {
    check.add(Severity::warning, "no rank is on the NIC's NUMA node",
              std::format("{} is on node {}, but the ranks are on CPUs {}", nic->name, nic->node,
                          format_list(host.cpus)),
              std::format("taskset -cp {} $$", format_list(nodes.at(nic->node))));
  }
  check.pass_if_no_findings("ranks are near their memory and the NIC", affinity);
}

void check_interrupts(const HostInfo& host, Findings& findings) {
  Check check(findings, "interrupts");
  const std::optional<Nic> nic = find_primary_nic(host);
  IndexSet interrupts;
  IndexSet cpus;
  for (const Path& entry : nic ? list_directory(nic->device / "msi_irqs") : std::vector<Path>()) {
    const Path directory = "/proc/irq" / entry.filename();
    const IndexSet served_by = parse_list(read_first_line(directory / "effective_affinity_list"));
    if (!served_by.empty()) interrupts.insert(std::atoi(entry.filename().c_str()));
    cpus.insert(served_by.begin(), served_by.end());
  }
  if (!nic || interrupts.empty())
    return check.pass_if_no_findings("the interface has no dedicated interrupts");
  const std::string evidence =
      std::format("interrupts {} of {} go to CPUs {}", format_list(interrupts), nic->name, format_list(cpus));
  const std::map<int, IndexSet> nodes = read_numa_nodes();
  constexpr size_t kInterruptsPerQueue = 3;  // RX, TX and control.
  const char* fix = "sudo irqbalance --oneshot";
  if (nodes.contains(nic->node) && !has_overlap(nodes.at(nic->node), cpus)) {
    check.add(Severity::warning, "the NIC's interrupts are served on another NUMA node",
              std::format("{}, but it is on node {}", evidence, nic->node), fix);
  } else if (interrupts.size() > kInterruptsPerQueue && cpus.size() == 1) {
    check.add(Severity::warning, "one CPU serves all of the NIC's queues", evidence, fix);
  }
  check.pass_if_no_findings("the NIC's IRQ affinity is correct", evidence);
}

}  // namespace rankfold::tools::doctor
