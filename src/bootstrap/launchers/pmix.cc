// Open MPI's mpirun and `srun --mpi=pmix`. The library is loaded at run time, so hosts without it still work.
#include <pmix.h>

#include <algorithm>
#include <array>

#include "bootstrap/launchers/launcher.h"
#include "util/dynamic_library.h"
#include "util/error.h"

namespace rankfold {
namespace {

const DynamicLibrary& get_pmix_library() {
  // RTLD_GLOBAL, because PMIx's plug-ins resolve symbols against it.
  static const DynamicLibrary pmix(
      "libpmix.so.2", "this launcher uses PMIx, so install libpmix2, or add its directory to LD_LIBRARY_PATH",
      RTLD_GLOBAL);
  return pmix;
}

#define PMIX_FUNCTION(name) get_pmix_library().find_symbol<decltype(name)>(#name)

void check_pmix(pmix_status_t status, const char* action) {
  if (status == PMIX_SUCCESS) return;
  throw_error(status == PMIX_ERR_TIMEOUT ? RANKFOLD_TIMEOUT : RANKFOLD_SYSTEM_ERROR,
              "cannot {} through the launcher's PMIx server: {}", action,
              PMIX_FUNCTION(PMIx_Error_string)(status));
}

class PmixLauncher : public Launcher {
 public:
  explicit PmixLauncher(Clock::time_point deadline) : deadline_(deadline) {
    check_pmix(PMIX_FUNCTION(PMIx_Init)(&self_, nullptr, 0), "join the job");
    rank = static_cast<int>(self_.rank);
    size = static_cast<int>(get_value(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32);
  }

  void put(const std::string& key, const std::string& text) override {
    pmix_value_t value{};
    value.type = PMIX_STRING;
    value.data.string = const_cast<char*>(text.c_str());
    check_pmix(PMIX_FUNCTION(PMIx_Put)(PMIX_GLOBAL, key.c_str(), &value), "publish a value");
  }

  void fence() override {
    check_pmix(PMIX_FUNCTION(PMIx_Commit)(), "publish a value");
    const bool collect = true;
    const int seconds = static_cast<int>(std::clamp(Seconds(deadline_ - Clock::now()).count(), 1.0, 1e9));
    std::array<pmix_info_t, 2> options{};
    PMIX_FUNCTION(PMIx_Info_load)(options.data(), PMIX_COLLECT_DATA, &collect, PMIX_BOOL);
    PMIX_FUNCTION(PMIx_Info_load)(&options[1], PMIX_TIMEOUT, &seconds, PMIX_INT);
    check_pmix(PMIX_FUNCTION(PMIx_Fence)(nullptr, 0, options.data(), options.size()), "wait for all ranks");
  }

  std::string get(int source_rank, const std::string& key) override {
    const Value value = get_value(source_rank, key.c_str());
    const std::unique_ptr<char, decltype(&free)> received(value->data.string, free);
    return received.get();
  }

  void set_deadline(Clock::time_point deadline) override { deadline_ = deadline; }
  void finish() override { check_pmix(PMIX_FUNCTION(PMIx_Finalize)(nullptr, 0), "finalize"); }

 private:
  using Value = std::unique_ptr<pmix_value_t, decltype(&free)>;

  Value get_value(pmix_rank_t source_rank, const char* key) const {
    pmix_proc_t process = self_;
    process.rank = source_rank;
    pmix_value_t* value = nullptr;
    check_pmix(PMIX_FUNCTION(PMIx_Get)(&process, key, nullptr, 0, &value), "read the job's data");
    return {value, free};
  }

  Clock::time_point deadline_;
  pmix_proc_t self_{};
};

}  // namespace

std::unique_ptr<Launcher> connect_to_pmix(Clock::time_point deadline) {
  return std::make_unique<PmixLauncher>(deadline);
}

}  // namespace rankfold
