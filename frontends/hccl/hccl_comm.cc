// Errors, configuration and communicators.
#include <array>
#include <cstddef>
#include <cstring>
#include <format>
#include <future>
#include <set>
#include <string>

#include "hccl_internal.h"

using namespace rankfold;
using namespace rankfold::hccl;
using acl::require;
using acl::require_non_null;

namespace {

constexpr uint32_t kUnset = 0xffffffff;

std::atomic<uint32_t> process_deterministic{kUnset};

// Converts an HcclCommConfig to a rankfold_config, and owns its strings.
class Config {
 public:
  explicit Config(const HcclCommConfig* user_config, std::vector<std::string> settings = {})
      : settings_(std::move(settings)) {
    HcclCommConfig fields;
    HcclCommConfigInit(&fields);
    if (user_config != nullptr) {
      size_t size = 0;
      std::memcpy(&size, user_config->reserved, sizeof size);
      require(size >= offsetof(HcclCommConfig, hcclCommName),
              "`config` is not initialized; call HcclCommConfigInit first");
      std::memcpy(&fields, user_config, std::min(size, sizeof fields));
    }
    if (fields.hcclBufferSize != 0) add_setting("BUFFSIZE", fields.hcclBufferSize);
    add_setting("DETERMINISTIC",
                fields.hcclDeterministic != kUnset ? fields.hcclDeterministic : process_deterministic.load());
    add_setting("EXEC_TIMEOUT", static_cast<uint32_t>(fields.hcclExecTimeOut));
    add_setting("RDMA_TC", fields.hcclRdmaTrafficClass);
    add_setting("RDMA_SL", fields.hcclRdmaServiceLevel);
    if (const uint32_t mode = fields.hcclOpExpansionMode; mode != 0 && mode != kUnset) {
      settings_.push_back(std::format("RANKFOLD_OP_EXPANSION_MODE={}", mode == 2 ? "AI_CPU" : "AIV"));
    }
    const std::string_view algorithms(fields.hcclAlgo, strnlen(fields.hcclAlgo, HCCL_COMM_ALGO_MAX_LENGTH));
    if (!algorithms.empty()) settings_.push_back(std::format("RANKFOLD_ALGO={}", algorithms));
    name_.assign(fields.hcclCommName, strnlen(fields.hcclCommName, COMM_NAME_MAX_LENGTH - 1));
    for (const std::string& setting : settings_) setting_pointers_.push_back(setting.c_str());
    setting_pointers_.push_back(nullptr);
    native_.name = name_.c_str();
    native_.settings = setting_pointers_.data();
  }
  Config(const Config&) = delete;
  Config& operator=(const Config&) = delete;

  const rankfold_config* get() const { return &native_; }

 private:
  void add_setting(const char* setting, uint32_t value) {
    if (value != kUnset) settings_.push_back(std::format("RANKFOLD_{}={}", setting, value));
  }

  std::vector<std::string> settings_;
  std::vector<const char*> setting_pointers_;
  std::string name_;
  rankfold_config native_ = acl::make_hccl_config();
};

HcclResult check_memory_arguments(HcclComm comm, void* memory) {
  return translate_errors([&] {
    get_comm(comm);
    require_non_null(memory, "address");
  });
}

}  // namespace

HcclResult hccl::to_hccl_result(rankfold_status status) {
  constexpr std::array kByStatus{HCCL_SUCCESS,   HCCL_E_PARA,    HCCL_E_NOT_SUPPORT, HCCL_E_MEMORY,
                                 HCCL_E_SYSCALL, HCCL_E_TIMEOUT, HCCL_E_REMOTE,      HCCL_E_PARA,
                                 HCCL_E_REMOTE,  HCCL_E_AGAIN,   HCCL_E_INTERNAL};
  return kByStatus.at(status);
}

HcclResult hccl::translate_current_exception() {
  try {
    throw;
  } catch (const acl::NullArgument& error) {
    acl::report_error(error.what());
    return HCCL_E_PTR;
  } catch (const Error& error) {
    if (error.status() != RANKFOLD_BUSY) acl::report_error(error.what());
    return to_hccl_result(error.status());
  } catch (const std::exception& error) {
    acl::report_error(error.what());
    return HCCL_E_INTERNAL;
  }
}

const char* HcclGetErrorString(HcclResult code) {
  static constexpr std::array kMessages{"no error",
                                        "invalid argument",
                                        "NULL pointer",
                                        "out of memory",
                                        "internal error",
                                        "not supported",
                                        "not found",
                                        "unavailable",
                                        "a system call failed",
                                        "timed out",
                                        "cannot open a file",
                                        "cannot connect over TCP",
                                        "cannot connect over RoCE",
                                        "a TCP transfer failed",
                                        "a RoCE transfer failed",
                                        "runtime error",
                                        "driver error",
                                        "profiling error",
                                        "CCE error",
                                        "network error",
                                        "busy, try again",
                                        "another rank failed",
                                        "suspending",
                                        "the retry failed"};
  return static_cast<size_t>(code) < kMessages.size() ? kMessages[code] : "unknown error";
}

void HcclCommConfigInit(HcclCommConfig* config) {
  if (config == nullptr) return;
  *config = {};
  const size_t size = sizeof *config;
  std::memcpy(config->reserved, &size, sizeof size);
  config->hcclBufferSize = config->hcclDeterministic = config->hcclQos = kUnset;
  config->hcclRdmaTrafficClass = config->hcclRdmaServiceLevel = kUnset;
  config->hcclExecTimeOut = static_cast<int32_t>(kUnset);
  config->hcclSymWinMaxMemSizePerRank = 16;
}

uint32_t HcclGetCommConfigCapability() { return HCCL_COMM_CONFIG_RETRY; }

HcclResult HcclSetConfig(HcclConfig config, HcclConfigValue value) {
  return translate_errors([&] {
    require(config == HCCL_DETERMINISTIC && value.value >= 0 && value.value <= 2,
            "HcclSetConfig takes HCCL_DETERMINISTIC with the value 0, 1 or 2");
    process_deterministic = value.value;
  });
}

HcclResult HcclGetRootInfo(HcclRootInfo* rootInfo) {
  return translate_errors([&] {
    *require_non_null(rootInfo, "rootInfo") = {};
    const rankfold_config config = acl::make_hccl_config();
    const rankfold_unique_id id = unique_id(&config);
    std::memcpy(rootInfo->internal, &id, sizeof id);
  });
}

HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                HcclComm* comm) {
  return HcclCommInitRootInfoConfig(nRanks, rootInfo, rank, nullptr, comm);
}

HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo* rootInfo, uint32_t rank,
                                      const HcclCommConfig* config, HcclComm* comm) {
  return translate_errors([&] {
    *require_non_null(comm, "comm") = nullptr;
    rankfold_unique_id id;
    std::memcpy(&id, require_non_null(rootInfo, "rootInfo")->internal, sizeof id);
    rankfold_comm* created = nullptr;
    check(rankfold_comm_create(&created, &id, static_cast<int>(rank), static_cast<int>(nRanks),
                               Config(config).get()));
    *comm = created;
  });
}

HcclResult HcclCommInitClusterInfo(const char* rankTablePath, uint32_t rank, HcclComm* comm) {
  return HcclCommInitClusterInfoConfig(rankTablePath, rank, nullptr, comm);
}

HcclResult HcclCommInitClusterInfoConfig(const char* rankTablePath, uint32_t rank, HcclCommConfig* config,
                                         HcclComm* comm) {
  return translate_errors([&] {
    *require_non_null(comm, "comm") = nullptr;
    rankfold_comm* created = nullptr;
    check(rankfold_comm_create_from_rank_table(&created, require_non_null(rankTablePath, "rankTablePath"),
                                               static_cast<int>(rank), Config(config).get()));
    *comm = created;
  });
}

HcclResult HcclCommInitAll(uint32_t ndev, int32_t* devices, HcclComm* comms) {
  return translate_errors([&] {
    require_non_null(comms, "comms");
    const std::set<int32_t> distinct(require_non_null(devices, "devices"), devices + ndev);
    require(ndev > 0 && distinct.size() == ndev && *distinct.begin() >= 0,
            "HcclCommInitAll needs one or more devices, each listed once");
    const Config config(nullptr, {"RANKFOLD_SINGLE_HOST=1"});
    const rankfold_unique_id id = unique_id(config.get());
    std::vector<std::future<Comm>> futures;
    futures.reserve(ndev);
    for (uint32_t rank = 0; rank < ndev; ++rank) {
      futures.push_back(std::async(std::launch::async, [&, rank] {
        return Comm(id, static_cast<int>(rank), static_cast<int>(ndev), config.get());
      }));
    }
    std::vector<Comm> created_comms;
    created_comms.reserve(ndev);
    for (std::future<Comm>& rank : futures) created_comms.push_back(rank.get());
    for (uint32_t rank = 0; rank < ndev; ++rank) comms[rank] = created_comms[rank].release();
  });
}

HcclResult HcclCreateSubCommConfig(HcclComm* comm, uint32_t rankNum, uint32_t* rankIds, uint64_t subCommId,
                                   uint32_t subCommRankId, HcclCommConfig* config, HcclComm* subComm) {
  return translate_errors([&] {
    *require_non_null(subComm, "subComm") = nullptr;
    rankfold_comm* parent = get_comm(*require_non_null(comm, "comm"));
    const int* ranks = reinterpret_cast<const int*>(require_non_null(rankIds, "rankIds"));
    require(subCommRankId < rankNum && ranks[subCommRankId] == rankfold_comm_rank(parent),
            "subCommRankId is {}, but must be the index of rank {} in rankIds", subCommRankId,
            rankfold_comm_rank(parent));
    rankfold_comm* created = nullptr;
    check(rankfold_comm_subset(&created, parent, ranks, static_cast<int>(rankNum), subCommId,
                               config != nullptr ? Config(config).get() : nullptr));
    *subComm = created;
  });
}

HcclResult HcclCommDestroy(HcclComm comm) {
  return translate_errors([&] { check(rankfold_comm_destroy(get_comm(comm))); });
}

HcclResult HcclGetRankSize(HcclComm comm, uint32_t* rankSize) {
  return translate_errors(
      [&] { *require_non_null(rankSize, "rankSize") = rankfold_comm_size(get_comm(comm)); });
}

HcclResult HcclGetRankId(HcclComm comm, uint32_t* rank) {
  return translate_errors([&] { *require_non_null(rank, "rank") = rankfold_comm_rank(get_comm(comm)); });
}

HcclResult HcclGetCommName(HcclComm comm, char* commName) {
  return translate_errors([&] {
    const char* name = rankfold_comm_name(get_comm(comm));
    *std::format_to_n(require_non_null(commName, "commName"), COMM_NAME_MAX_LENGTH - 1, "{}", name).out =
        '\0';
  });
}

HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult* asyncError) {
  return translate_errors([&] {
    *require_non_null(asyncError, "asyncError") = to_hccl_result(rankfold_comm_status(get_comm(comm)));
  });
}

// Communicators are never suspended and errors are permanent, so this only returns the status.
HcclResult HcclCommResume(HcclComm comm) {
  return translate_errors([&] { check(rankfold_comm_status(get_comm(comm))); });
}

HcclResult HcclCommSetMemoryRange(HcclComm comm, void* base, size_t /*size*/, size_t /*alignment*/,
                                  uint64_t /*flags*/) {
  return check_memory_arguments(comm, base);
}

HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void* base) { return check_memory_arguments(comm, base); }

HcclResult HcclCommActivateCommMemory(HcclComm comm, void* ptr, size_t /*size*/, size_t /*offset*/,
                                      aclrtDrvMemHandle /*handle*/, uint64_t /*flags*/) {
  return check_memory_arguments(comm, ptr);
}

HcclResult HcclCommDeactivateCommMemory(HcclComm comm, void* ptr) {
  return check_memory_arguments(comm, ptr);
}

HcclResult HcclCommSymWinRegister(HcclComm comm, void* addr, uint64_t /*size*/, HcclCommSymWindow* win,
                                  uint32_t /*flag*/) {
  return translate_errors([&] {
    get_comm(comm);
    *require_non_null(win, "win") = require_non_null(addr, "addr");
  });
}

HcclResult HcclCommSymWinDeregister(HcclCommSymWindow win) {
  return translate_errors([&] { require_non_null(win, "win"); });
}
