#include "trace/tracer.h"

#include <pthread.h>
#include <sys/stat.h>

#include <format>
#include <fstream>
#include <set>

#include "util/json.h"
#include "util/log.h"

namespace rankfold {
namespace {

struct ProcessTraceState {
  std::mutex mutex;
  std::string directory;
  std::set<Tracer*> tracers;
  // Communicators that are created one after another at one rendezvous address have the same id.
  std::map<std::pair<std::string, int>, int> id_use_counts;
};

ProcessTraceState& get_process_state() {
  static ProcessTraceState* const instance = [] {
    const auto unlock = [] { get_process_state().mutex.unlock(); };
    pthread_atfork([] { get_process_state().mutex.lock(); }, unlock, unlock);
    return new ProcessTraceState;
  }();
  return *instance;
}

template <class ClockType = Clock>
int64_t get_time_ns() {
  return std::chrono::nanoseconds(ClockType::now().time_since_epoch()).count();
}

// Equal for processes that read the same steady clock.
std::string get_clock_id() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  struct stat info{};
  stat("/proc/self/ns/time", &info);
  return boot_id.empty() ? "" : std::format("{}/{}", boot_id, info.st_ino);
}

// The ranks that must have started the call before `rank` can finish it: "all", one rank, or null.
Json get_required_ranks(CollectiveSignature signature, int rank) {
  const CollectiveInfo& info = get_info(signature.collective);
  const bool is_root = rank == signature.root;
  if (signature.collective == Collective::barrier) return "all";
  if (signature.bytes() == 0 || signature.collective == Collective::send) return nullptr;
  if (signature.collective == Collective::recv || (info.input_at_root_only && !is_root))
    return signature.root;
  return info.input_at_root_only || (info.output_at_root_only && !is_root) ? Json() : Json("all");
}

}  // namespace

void set_process_trace_directory(const std::string& directory) {
  std::string absolute_directory;  // The program may change its working directory.
  if (!directory.empty()) {
    std::error_code error;
    absolute_directory = std::filesystem::absolute(directory, error);
    std::filesystem::create_directories(directory, error);
    errno = error.value();
    if (error || access(directory.c_str(), W_OK) != 0) throw_system_error("write a trace to " + directory);
  }
  const std::lock_guard lock(get_process_state().mutex);
  get_process_state().directory = absolute_directory;
  for (Tracer* tracer : get_process_state().tracers) {
    if (tracer->fork_generation_ == fork_generation) tracer->set_directory(absolute_directory);
  }
}

Tracer::Tracer(const shm::RankIdentity& identity, const Settings& settings, std::atomic<int>& observer_count)
    : identity_(identity), id_(identity.id.view()), observer_count_(observer_count) {
  const std::lock_guard lock(get_process_state().mutex);
  if (!settings.rendezvous_address.empty())
    id_ += std::format("-{}", get_process_state().id_use_counts[{id_, identity_.rank}]++);
  std::string directory = settings.trace_directory;
  if (directory.empty() && settings.profiling) {
    directory = settings.profiling_directory;
    if (identity.global_rank == 0)
      log_info(
          std::format("tracing into the directory \"{}\"; `rankfold trace --from` merges it", directory));
  }
  if (directory.empty()) {
    get_process_state().tracers.insert(this);
    directory = get_process_state().directory;
  }
  try {
    set_directory(directory);
  } catch (const Error& error) {  // Not fatal: the other ranks have joined, and depend on this one.
    log_warning(std::format("rank {} is not traced: {}", identity_.rank, error.what()));
  }
}

Tracer::~Tracer() {
  const std::lock_guard lock(get_process_state().mutex);
  get_process_state().tracers.erase(this);
}

void Tracer::set_directory(const std::string& directory) {
  const std::lock_guard lock(mutex_);
  if (is_on_.exchange(false)) --observer_count_;
  if (directory.empty()) return;
  const auto path = std::filesystem::path(directory) / std::format("{}-rank{}.rftrace", id_, identity_.rank);
  if (!file_ || file_->path() != path) {
    shape_indices_.clear();
    first_call_in_file_ = call_count_;
    const Json header{{"format", "rankfold-rank-trace"},
                      {"version", 1},
                      {"id", id_},
                      {"name", identity_.name.view()},
                      {"size", identity_.size},
                      {"rank", identity_.rank},
                      {"global_rank", identity_.global_rank},
                      {"host", identity_.host.view()},
                      {"pid", identity_.pid},
                      {"clock", get_clock_id()},
                      {"steady_ns", get_time_ns()},
                      {"wall_ns", get_time_ns<std::chrono::system_clock>()}};
    file_.emplace(path).append(to_json_string(header) + "\n");
  }
  ++observer_count_;
  is_on_ = true;
}

// Writes a "shape" record for each distinct call signature once. Later records refer to it by index.
size_t Tracer::get_shape_index(const CollectiveArgs& call, const Plan& plan) {
  const CollectiveSignature signature = call.signature;
  const auto [entry, is_new] = shape_indices_.try_emplace(
      {std::bit_cast<std::array<uint64_t, 2>>(signature), call.overlap == Overlap::in_place},
      shape_indices_.size());
  if (!is_new || !file_) return entry->second;
  Json shape{{"call", to_string(signature)},
             {"collective", get_info(signature.collective).name},
             {"algorithm", plan.algorithm()},
             {"needs", get_required_ranks(signature, identity_.rank)},
             {"steps", Json::array()}};
  if (is_point_to_point(signature.collective)) shape["peer"] = signature.root;
  for (const PlanStep& step : plan.plan_steps) shape["steps"].push_back(to_string(*step.step));
  file_->append(std::format("[\"shape\",{}]\n", to_json_string(shape)));
  return entry->second;
}

TracedCall::TracedCall(Tracer& tracer, uint64_t sequence_number, const CollectiveArgs& call,
                       const Executor& executor)
    : tracer_(tracer) {
  const int64_t now = get_time_ns();
  start_round(executor, now);
  const std::lock_guard lock(tracer_.mutex_);
  call_index_ = tracer_.call_count_++;
  const size_t shape_index = tracer_.get_shape_index(call, executor.plan());
  write(std::format("[\"begin\",{},{},{},{},{}]\n", call_index_, now, sequence_number, shape_index,
                    call.input_bytes));
}

// The caller holds the tracer's mutex.
void TracedCall::write(std::string_view line) const {
  if (tracer_.file_ && call_index_ >= tracer_.first_call_in_file_) tracer_.file_->append(line);
}

void TracedCall::start_round(const Executor& executor, int64_t now) {
  const Plan& plan = executor.plan();
  round_ = {executor.slice(), executor.position()};
  round_start_ = now;
  using Steps = std::span<const PlanStep>;
  for (const PlanStep& step :
       plan.is_single_round_eager ? Steps(plan.plan_steps) : Steps(plan.rounds[executor.position()]))
    pending_steps_.push_back({static_cast<size_t>(&step - plan.plan_steps.data()), step.bytes});
}

Progress TracedCall::poll(Executor& executor) {
  const Plan& plan = executor.plan();
  for (Progress total_progress = Progress::none;; total_progress = Progress::some) {
    const Progress progress = executor.poll_once();
    const bool is_next_round =
        !plan.is_single_round_eager && round_ != std::pair(executor.slice(), executor.position());
    if (progress == Progress::none && !is_next_round) return total_progress;
    const int64_t now = get_time_ns();
    std::erase_if(pending_steps_, [&](const PendingStep& step) {
      const bool is_done = plan.is_single_round_eager ? step.index < executor.position()
                                                      : is_next_round || plan.plan_steps[step.index].stage ==
                                                                             PlanStep::Stage::finished;
      if (!is_done) return false;
      const std::lock_guard lock(tracer_.mutex_);
      write(std::format("[\"step\",{},{},{},{},{}]\n", call_index_, round_start_, now - round_start_,
                        step.index, step.bytes));
      return true;
    });
    if (progress == Progress::finished) return progress;
    if (is_next_round) start_round(executor, now);
  }
}

void TracedCall::end(bool has_succeeded) {
  const int64_t now = get_time_ns();
  const std::lock_guard lock(tracer_.mutex_);
  write(std::format("[\"{}\",{},{}]\n", has_succeeded ? "end" : "fail", call_index_, now));
}

}  // namespace rankfold
