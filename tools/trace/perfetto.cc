#include "trace/perfetto.h"

#include <format>
#include <map>
#include <utility>

#include "json_util.h"

namespace rankfold::tools::trace {
namespace {

using Json = nlohmann::json;

class Writer {
 public:
  explicit Writer(std::ostream& file) : file_(file) {}

  void add(const RankTrace& trace) {
    const auto [process, is_new] =
        processes_.try_emplace({trace.global_rank, trace.host, trace.pid}, next_id_);
    process_ = process->second;
    if (is_new) {
      ++next_id_;
      write_metadata(
          "process_name", process_,
          {{"name", std::format("rank {} ({}, pid {})", trace.global_rank, trace.host, trace.pid)}});
      write_metadata("process_sort_index", process_, {{"sort_index", trace.global_rank}});
    }
    threads_.clear();
    for (const Call& call : trace.calls) add(trace, call);
    // Trace viewers expect the longer slice first when start times are equal.
    for (auto step = trace.steps.rbegin(); step != trace.steps.rend(); ++step) {
      const CallDescriptor& descriptor = trace.descriptors[trace.calls[step->call].descriptor];
      write_slice("step", descriptor.steps[step->index], get_thread_id(trace, descriptor), *step,
                  {{"bytes", step->bytes}});
    }
  }

 private:
  void add(const RankTrace& trace, const Call& call) {
    constexpr std::array kOutcomes{"unfinished", "done", "failed"};
    const CallDescriptor& descriptor = trace.descriptors[call.descriptor];
    Json args{{"call", descriptor.call},
              {"number", call.number},
              {"algorithm", descriptor.algorithm},
              {"input_bytes", call.bytes},
              {"outcome", kOutcomes.at(std::to_underlying(call.outcome))}};
    if (call.waited_for != kNoRank) {
      args["waited_for_rank"] = call.waited_for;
      args["waited_us"] = to_microseconds(call.waited);
    }
    write_slice("call", descriptor.collective, get_thread_id(trace, descriptor), call, args);
  }

  int get_thread_id(const RankTrace& trace, const CallDescriptor& descriptor) {
    const bool sends = descriptor.collective == "send";
    const auto [thread, is_new] = threads_.try_emplace({descriptor.peer, sends}, next_id_);
    if (!is_new) return thread->second;
    const std::string kind =
        descriptor.peer == kNoRank ? "" : std::format(", {} rank {}", sends ? "to" : "from", descriptor.peer);
    write_metadata("thread_name", next_id_, {{"name", trace.name + kind}});
    return next_id_++;
  }

  static double to_microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

  void write_metadata(const char* kind, int thread, const Json& args) {
    write_event(dump_json({{"ph", "M"}, {"name", kind}, {"pid", process_}, {"tid", thread}, {"args", args}}));
  }

  void write_slice(const char* kind, const std::string& name, int thread, const auto& span,
                   const Json& args) {
    write_event(std::format(
        R"({{"ph":"X","cat":"{}","name":{},"pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{}}})", kind,
        dump_json(name), process_, thread, to_microseconds(span.start),
        to_microseconds(span.end - span.start), dump_json(args)));
  }

  void write_event(const std::string& text) { file_ << std::exchange(separator_, ",\n") << text; }

  std::ostream& file_;
  const char* separator_ = "\n";
  int next_id_ = 1;
  int process_ = 0;
  std::map<std::tuple<int, std::string, int>, int> processes_;
  std::map<std::pair<int, bool>, int> threads_;
};

}  // namespace

void write_for_perfetto(const std::vector<RankTrace>& traces, std::ostream& file) {
  file << R"({"traceEvents":[)";
  Writer writer(file);
  for (const RankTrace& trace : traces) writer.add(trace);
  file << "\n],"
       << R"("displayTimeUnit":"ns","format":"rankfold-trace","version":1})" << '\n';
}

}  // namespace rankfold::tools::trace
