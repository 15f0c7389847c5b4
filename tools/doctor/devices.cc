// Checks of RDMA devices and GPUs, based on sysfs.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <format>
#include <map>

#include "doctor/host_checks.h"
#include "text.h"

namespace rankfold::tools::doctor {
namespace {

// Returns the canonical path that dlopen(`name`) loads, or an empty path.
Path locate_library(const char* name) {
  void* const library = dlopen(name, RTLD_LAZY);
  link_map* entry = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) != 0) return {};
  return std::filesystem::canonical(entry->l_name);
}

void check_device_file(const Path& file, const char* create_command, Severity severity, Check& check) {
  if (faccessat(AT_FDCWD, file.c_str(), R_OK | W_OK, AT_EACCESS) == 0) return;
  const int error = errno;
  check.add(severity, std::format("{} can't be opened", file.string()),
            std::format("{}, as user {}{}", std::strerror(error), geteuid(),
                        error == ENOENT ? "; a container must be given the device" : ""),
            error == ENOENT ? create_command : "sudo chmod a+rw " + quote_shell_word(file.string()));
}

void check_gids(const HostInfo& host, const RdmaPort& port_info, const std::string& name, Severity severity,
                Check& check) {
  const Path& port = port_info.directory;
  if (read_first_line(port / "link_layer") != "Ethernet") return;
  std::map<int, std::string> gids;
  bool is_routable = false;
  for (const Path& entry : list_directory(port / "gids")) {
    const std::string gid = read_first_line(entry);
    if (gid.find_first_not_of("0:") == std::string::npos) continue;
    const std::string type = read_first_line(port / "gid_attrs/types" / entry.filename());
    const int index = std::atoi(entry.filename().c_str());
    gids[index] = std::format("{} is {} ({})", index, gid, type);
    is_routable |= type == "RoCE v2" && !gid.starts_with("fe80");
  }
  std::string evidence = gids.empty() ? "it has no GID" : "its GIDs";
  for (const auto& [index, line] : gids) evidence += (index == gids.begin()->first ? ": " : ", ") + line;
  std::vector<std::string> constraints;
  std::vector<std::string> fixes;
  for (const char* setting_name :
       {"RANKFOLD_RDMA_GID_INDEX", "RANKFOLD_RDMA_ADDR_FAMILY", "RANKFOLD_RDMA_ADDR_RANGE"}) {
    const Setting& setting = host.get_setting(setting_name);
    if (setting.value == setting.default_value) continue;
    constraints.push_back(std::format("{}={}", setting.source, setting.value));
    fixes.push_back(make_unset_command(setting));
  }
  if (!port_info.has_suitable_gid && !constraints.empty()) {
    check.add(severity, std::format("{} has no GID that matches {}", name, join(constraints, " and ")),
              evidence, join(fixes, "; "));
  }
  if (!is_routable) {
    const std::string interface = read_first_line(port / "gid_attrs/ndevs/0");
    check.add(severity, name + " has no routable RoCE v2 GID, as its interface has no address", evidence,
              interface.empty() ? "" : "sudo ip address add ADDRESS/BITS dev " + quote_shell_word(interface));
  }
}

}  // namespace

void check_rdma(const HostInfo& host, Findings& findings) {
  Check check(findings, "rdma");
  const Setting& transport = host.get_setting("RANKFOLD_TRANSPORT");
  // The library falls back to TCP unless RANKFOLD_TRANSPORT=rdma.
  const Severity severity = transport.value == "rdma" ? Severity::fault : Severity::warning;
  if (!host.is_rdma_enabled())
    return check.pass_if_no_findings("RDMA is turned off, so hosts communicate over TCP");
  if (host.rdma_ports.empty()) {
    if (severity == Severity::fault)
      check.add(severity, "RDMA is required, but there is no device", "/sys/class/infiniband is empty",
                "unset " + transport.source);
    return check.pass_if_no_findings("there is no RDMA device, so hosts communicate over TCP");
  }
  std::vector<std::string> active;
  std::vector<std::string> inactive;
  std::vector<std::string> excluded;
  std::string fix;
  for (const RdmaPort& port_info : host.rdma_ports) {
    const Path& port = port_info.directory;
    const std::string name =
        std::format("{}:{}", port.parent_path().parent_path().filename().string(), port.filename().string());
    const std::string state = read_first_line(port / "state");
    const std::string interface = read_first_line(port / "gid_attrs/ndevs/0");
    if (!port_info.is_allowed) {
      excluded.push_back(name);
    } else if (state.ends_with("ACTIVE")) {
      active.push_back(std::format("{} ({}, {})", name, read_first_line(port / "link_layer"),
                                   read_first_line(port / "rate")));
      check_gids(host, port_info, name, severity, check);
    } else {
      inactive.push_back(
          std::format("{} is in state {} ({})", name, state, read_first_line(port / "phys_state")));
      if (state.ends_with("INIT")) fix = "sudo systemctl start opensm";
      if (!interface.empty()) fix = std::format("sudo ip link set dev {} up", quote_shell_word(interface));
    }
  }
  if (excluded.size() == host.rdma_ports.size()) {
    const Setting& hca_setting = host.get_setting("RANKFOLD_RDMA_HCA");
    check.add(severity, std::format("{}={} selects no RDMA port", hca_setting.source, hca_setting.value),
              std::format("this host has {:n:}", excluded), make_unset_command(hca_setting));
  }
  if (!inactive.empty()) {
    check.add(active.empty() ? severity : Severity::note,
              active.empty() ? "no RDMA port is active" : "some RDMA ports are not active",
              join(inactive, "; "), fix);
  }
  const std::vector<Path> verbs = list_directory("/sys/class/infiniband_verbs");
  const char* load_verbs_command = "sudo modprobe ib_uverbs";
  if (verbs.empty())
    check.add(severity, "the kernel exposes no verbs device to user space",
              "/sys/class/infiniband_verbs is empty", load_verbs_command);
  for (const Path& entry : verbs) {
    if (path_exists(entry / "ibdev"))
      check_device_file("/dev/infiniband" / entry.filename(), load_verbs_command, severity, check);
  }
  if (locate_library("libibverbs.so.1").empty()) {
    check.add(severity, "the verbs library is missing", "libibverbs.so.1 can't be loaded",
              "sudo apt-get install libibverbs1 ibverbs-providers");
  }
  check.pass_if_no_findings(kRdmaReadySummary, join(active, ", "));
}

// Jobs on host memory need no GPU, so only an inconsistent driver installation is a fault.
void check_gpu_driver(const HostInfo& /*host*/, Findings& findings) {
  Check check(findings, "gpu");
  const std::vector<Path> devices = list_directory("/sys/bus/pci/devices");
  const size_t gpus = std::ranges::count_if(devices, [](const Path& device) {
    return read_first_line(device / "vendor") == "0x10de" &&
           read_first_line(device / "class").starts_with("0x03");
  });
  const std::string driver = read_first_line("/sys/module/nvidia/version");
  if (driver.empty()) {
    if (gpus > 0) {
      check.add(Severity::warning, "the NVIDIA driver is not loaded",
                std::format("the PCI bus has {}, but /sys/module/nvidia is absent",
                            format_count(gpus, "NVIDIA GPU")),
                "sudo modprobe nvidia");
    }
    return check.pass_if_no_findings("there is no NVIDIA GPU");
  }
  check_device_file("/dev/nvidiactl", "sudo nvidia-modprobe -c 0 -u", Severity::warning, check);
  const Path library = locate_library("libcuda.so.1");
  const std::string evidence = std::format("the kernel's driver is {}, and libcuda.so.1 {}", driver,
                                           library.empty() ? "can't be loaded" : "is " + library.string());
  const std::string version = library.filename().string().erase(0, std::string_view("libcuda.so.").size());
  const bool is_for_newer_cuda = library.parent_path().string().contains("/compat");
  if (library.empty()) {
    check.add(Severity::warning, "the GPU driver's library is missing", evidence,
              "sudo apt-get install libcuda1");
  } else if (library.parent_path().filename() == "stubs") {
    check.add(Severity::fault,
              "libcuda.so.1 resolves to a stub library; remove its directory from LD_LIBRARY_PATH", evidence);
  } else if (version != driver && version.size() > std::string_view("1.1").size() && !is_for_newer_cuda) {
    check.add(Severity::fault, "the GPU driver and its library differ, as after an upgrade", evidence,
              "sudo modprobe -r nvidia_uvm nvidia_drm nvidia_modeset nvidia && sudo modprobe nvidia");
  }
  check.pass_if_no_findings("the GPU driver is ready", evidence);
}

}  // namespace rankfold::tools::doctor
