// Communicator initialization, split and shrink.
#include <strings.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <format>
#include <future>
#include <ranges>
#include <thread>

#include "group.h"

using namespace rankfold::nccl;
using rankfold::check;

// The caller's ncclConfig_t may be smaller or larger than this version's, so only `user_config->size` bytes
// are read.
Config::Config(const ncclConfig_t* user_config) {
  ncclConfig_t fields = NCCL_CONFIG_INITIALIZER;
  if (user_config != nullptr) {
    require(user_config->magic == fields.magic, "initialize `config` with NCCL_CONFIG_INITIALIZER");
    std::memcpy(&fields, user_config, std::min(user_config->size, sizeof fields));
  }
  with_native([&](const rankfold_config* config) {
    const rankfold_setting blocking = rankfold::setting("RANKFOLD_COMM_BLOCKING", config);
    require(*blocking.problem == '\0', "{}", blocking.problem);
    const std::string_view value = blocking.value;
    is_blocking = value == "auto" ? fields.blocking != 0 : value == "1";
  });
  if (fields.commName != nullptr) name = fields.commName;
  if (fields.netName != nullptr && strcasecmp(fields.netName, "socket") == 0)
    settings.emplace_back("RANKFOLD_RDMA_DISABLE=1");
  if (fields.version >= NCCL_VERSION(2, 25, 0) && fields.trafficClass != NCCL_CONFIG_UNDEF_INT)
    settings.push_back(std::format("RANKFOLD_RDMA_TC={}", fields.trafficClass));
}

void Config::with_native(const std::function<void(const rankfold_config*)>& body) const {
  std::vector<const char*> setting_pointers(settings.size() + 1);
  std::ranges::transform(settings, setting_pointers.begin(), &std::string::c_str);
  const rankfold_config native{sizeof native, RANKFOLD_DIALECT_NCCL, name.c_str(), setting_pointers.data()};
  body(&native);
}

namespace {

using CreateFunction = std::function<rankfold_status(rankfold_comm**, const rankfold_config*)>;

InitJob make_init_job(ncclComm* comm, const CreateFunction& create) {
  const auto create_native = [=] {
    rankfold_comm* created = nullptr;
    comm->config.with_native([&](const rankfold_config* config) { check(create(&created, config)); });
    return created;
  };
  return {[=] { return comm->initialize(create_native); }, comm, comm->config.is_blocking};
}

// Runs the jobs that `prepare` returns: immediately, or at the end of the open group.
ncclResult_t submit_init_jobs(const std::function<std::vector<InitJob>()>& prepare) {
  Group* const group = Group::get_open_group();
  try {
    const std::vector<InitJob> init_jobs = prepare();
    if (group == nullptr) return run_init_jobs(init_jobs);
    group->init_jobs.append_range(init_jobs);
    return ncclSuccess;
  } catch (const std::exception&) {
    const ncclResult_t result = report_current_exception();
    if (group != nullptr) group->abort(result);
    return result;
  }
}

InitJob make_rank_init_job(ncclComm* comm, rankfold_unique_id id, int rank, int size) {
  return make_init_job(comm, [=](rankfold_comm** created, const rankfold_config* config) {
    return rankfold_comm_create(created, &id, rank, size, config);
  });
}

std::vector<InitJob> prepare_rank_init(ncclComm_t* comm, int nranks, const ncclUniqueId& id, int rank,
                                       const ncclConfig_t* config) {
  require_non_null(comm, "comm") = nullptr;
  require_rank("rank", rank, nranks);
  *comm = ncclComm::create(Config(config), rankfold_cuda_current_device());
  return {make_rank_init_job(*comm, std::bit_cast<rankfold_unique_id>(id), rank, nranks)};
}

ncclComm* create_child(const ncclComm::Ref& parent, const ncclConfig_t* config) {
  Config child_config = config != nullptr ? Config(config) : parent->config;
  if (config == nullptr) child_config.name.clear();
  return ncclComm::create(std::move(child_config), parent->device);
}

// Creates a communicator of the ranks of `parent` that are not in `excluded`. Unlike a split, this works
// after `parent` has failed.
rankfold_status create_subset_without(const std::vector<int>& excluded, rankfold_comm* parent,
                                      rankfold_comm** created, const rankfold_config* config) {
  auto ranks = std::ranges::to<std::vector>(std::views::iota(0, rankfold_comm_size(parent)));
  std::erase_if(ranks, [&](int rank) { return std::ranges::contains(excluded, rank); });
  return rankfold_comm_subset(created, parent, ranks.data(), static_cast<int>(ranks.size()), 0, config);
}

}  // namespace

ncclResult_t rankfold::nccl::run_init_jobs(const std::vector<InitJob>& init_jobs) {
  ncclResult_t result = ncclSuccess;
  std::vector<std::future<ncclResult_t>> futures;
  for (const InitJob& job : init_jobs) {
    if (job.is_blocking) {
      futures.push_back(
          std::async(init_jobs.size() > 1 ? std::launch::async : std::launch::deferred, job.run));
    } else {
      std::thread(job.run).detach();
      result = ncclInProgress;
    }
  }
  for (std::future<ncclResult_t>& future : futures) {
    if (const ncclResult_t job_result = future.get(); job_result != ncclSuccess) result = job_result;
  }
  return result;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return translate_errors([&] {
    ncclUniqueId& id = require_non_null(uniqueId, "uniqueId");
    Config().with_native([&](const rankfold_config* config) {
      id = std::bit_cast<ncclUniqueId>(rankfold::unique_id(config));
    });
  });
}
DEFINE_PROFILING_ALIAS(ncclGetUniqueId);

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  return submit_init_jobs([&] { return prepare_rank_init(comm, nranks, commId, rank, config); });
}
DEFINE_PROFILING_ALIAS(ncclCommInitRankConfig);

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}
DEFINE_PROFILING_ALIAS(ncclCommInitRank);

// Uses only the first id: one rendezvous server handles any number of ranks.
ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int nranks, int rank, int nId, ncclUniqueId* commIds,
                                      ncclConfig_t* config) {
  return submit_init_jobs([&] {
    require(nId > 0 && commIds != nullptr, "commIds must hold at least one unique id (nId={})", nId);
    return prepare_rank_init(comm, nranks, *commIds, rank, config);
  });
}
DEFINE_PROFILING_ALIAS(ncclCommInitRankScalable);

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int ndev, const int* devlist) {
  return submit_init_jobs([&] {
    constexpr int kMaxRanksPerHost = 1024;
    require_non_null(comms, "comms");
    require(ndev > 0 && ndev <= kMaxRanksPerHost, "ndev={} is out of range [1, {}]", ndev, kMaxRanksPerHost);
    Config config;
    config.settings.emplace_back("RANKFOLD_SINGLE_HOST=1");
    rankfold_unique_id id{};
    config.with_native([&](const rankfold_config* native) { id = rankfold::unique_id(native); });
    std::vector<InitJob> init_jobs;
    for (int rank = 0; rank < ndev; ++rank) {
      comms[rank] = ncclComm::create(config, devlist != nullptr ? devlist[rank] : rank);
      init_jobs.push_back(make_rank_init_job(comms[rank], id, rank, ndev));
    }
    return init_jobs;
  });
}
DEFINE_PROFILING_ALIAS(ncclCommInitAll);

// Split and shrink always block, which NCCL allows. Programs poll only the parent or only the child for
// completion.
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm, ncclConfig_t* config) {
  return submit_init_jobs([&] {
    const ncclComm::Ref parent(comm);
    require_non_null(newcomm, "newcomm") = nullptr;
    require(color >= NCCL_SPLIT_NOCOLOR, "color={} is invalid; use 0 or more, or NCCL_SPLIT_NOCOLOR", color);
    ncclComm* const child = create_child(parent, config);
    if (color != NCCL_SPLIT_NOCOLOR) *newcomm = child;
    InitJob job = make_init_job(child, [=](rankfold_comm** created, const rankfold_config* native) {
      rankfold_comm* parent_copy = nullptr;
      if (parent->is_revoked) check(create_subset_without({}, parent.native(), &parent_copy, nullptr));
      const rankfold::Comm owner(parent_copy);
      return rankfold_comm_split(created, parent_copy != nullptr ? parent_copy : parent.native(), color, key,
                                 native);
    });
    job.is_blocking = true;
    job.parent = parent.native();
    return std::vector{job};
  });
}
DEFINE_PROFILING_ALIAS(ncclCommSplit);

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int count, ncclComm_t* newcomm,
                            ncclConfig_t* config, int flags) {
  return submit_init_jobs([&] {
    const int size = rankfold_comm_size(ncclComm::Ref(comm).native());
    require_non_null(newcomm, "newcomm") = nullptr;
    require(count >= 0 && (count == 0 || excluded != nullptr),
            "the list of excluded ranks is NULL, or its count={} is negative", count);
    const std::vector<int> excluded_ranks(excluded, excluded + count);
    for (const int rank : excluded_ranks) require_rank("excluded rank", rank, size);
    if ((flags & NCCL_SHRINK_ABORT) != 0) comm->abort_active_calls();
    const ncclComm::Ref parent(comm);
    *newcomm = create_child(parent, config);
    InitJob job = make_init_job(*newcomm, [=](rankfold_comm** created, const rankfold_config* native) {
      return create_subset_without(excluded_ranks, parent.native(), created, native);
    });
    job.is_blocking = true;
    job.parent = parent.native();
    return std::vector{job};
  });
}
DEFINE_PROFILING_ALIAS(ncclCommShrink);
