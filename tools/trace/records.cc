#include "trace/records.h"

#include <algorithm>
#include <format>
#include <fstream>
#include <map>
#include <unordered_map>

#include "json_util.h"

namespace rankfold::tools::trace {
namespace {

using Json = nlohmann::json;

constexpr uintmax_t kMaxFileBytes = uintmax_t{128} << 20;
constexpr int kMaxNestingDepth = 4;
constexpr int kMaxObjectsPerLine = 16;
constexpr int64_t kMaxRanks = 65536;
constexpr int64_t kMaxTime = int64_t{1} << 61;  // Keeps sums of timestamps from overflowing.

void require(bool condition, const char* error_message) {
  if (!condition) throw std::runtime_error(error_message);
}

int64_t get_bounded_number(int64_t limit, const Json& value) {
  require(value.is_number_unsigned() && value.get<uint64_t>() < static_cast<uint64_t>(limit),
          "a number is out of range");
  return value;
}

class TraceParser {
 public:
  void read_line(std::string_view text) {
    int objects = 0;
    const Json line = Json::parse(text, [&](int depth, Json::parse_event_t event, Json&) {
      objects += event == Json::parse_event_t::object_start ? 1 : 0;
      require(depth <= kMaxNestingDepth && objects <= kMaxObjectsPerLine, "the JSON is nested too deeply");
      return true;
    });
    trace.size == 0 ? read_header(line) : read_event(line);
  }

  RankTrace trace;

 private:
  void read_header(const Json& header) {
    require(header.contains("format") && header["format"] == "rankfold-rank-trace",
            "the header is not in the format rankfold-rank-trace");
    require(header.at("version") == 1,
            "unsupported format version; merge the file with the Rankfold release that wrote it");
    const int64_t size = get_bounded_number(kMaxRanks + 1, header.at("size"));
    trace.rank = static_cast<int>(get_bounded_number(size, header.at("rank")));
    trace.global_rank = static_cast<int>(get_bounded_number(INT32_MAX, header.at("global_rank")));
    trace.id = header.at("id");
    trace.name = header.at("name");
    trace.host = header.at("host");
    trace.pid = header.at("pid");
    trace.clock = get_string(header, "clock").empty() ? trace.host : get_string(header, "clock");
    const int64_t opened = get_bounded_number(kMaxTime, header.at("steady_ns"));
    trace.wall_clock_offset = get_bounded_number(kMaxTime, header.at("wall_ns")) - opened;
    trace.size = static_cast<int>(size);
  }

  void read_descriptor(const Json& json) {
    const auto rank = [&](const Json& value) {
      return static_cast<int>(get_bounded_number(trace.size, value));
    };
    const Json& required_rank = json.at("needs");
    trace.descriptors.push_back({json.at("call"), json.at("collective"), json.at("algorithm"),
                                 json.contains("peer") ? rank(json["peer"]) : kNoRank,
                                 required_rank.is_null()  ? kNoRank
                                 : required_rank == "all" ? kAllRanks
                                                          : rank(required_rank),
                                 json.at("steps")});
  }

  void read_event(const Json& event) {
    const std::string kind = event.at(0);
    if (kind == "shape") return read_descriptor(event.at(1));
    trace.is_truncated = kind == "full";
    if (trace.is_truncated) return;
    const uint64_t serial = event.at(1);
    const int64_t time = get_bounded_number(kMaxTime, event.at(2));
    if (kind == "begin") {
      open_calls_[serial] = trace.calls.size();
      const auto descriptor =
          static_cast<uint32_t>(get_bounded_number(std::ssize(trace.descriptors), event.at(4)));
      trace.calls.push_back({event.at(3), event.at(5), time, time, descriptor});
      return;
    }
    require(open_calls_.contains(serial), "the event refers to a call without a begin event");
    Call& call = trace.calls[open_calls_[serial]];
    require(time >= call.start, "the event precedes its call's begin event");
    if (kind == "step") {
      const auto index = static_cast<uint32_t>(
          get_bounded_number(std::ssize(trace.descriptors[call.descriptor].steps), event.at(4)));
      trace.steps.push_back(
          {open_calls_[serial], index, time, time + get_bounded_number(kMaxTime, event.at(3)), event.at(5)});
      return;
    }
    require(kind == "end" || kind == "fail", "unknown event type");
    call.end = time;
    call.outcome = kind == "end" ? Call::Outcome::done : Call::Outcome::failed;
    open_calls_.erase(serial);
  }

  std::unordered_map<uint64_t, uint32_t> open_calls_;
};

RankTrace read_trace(const std::filesystem::path& path) {
  TraceParser parser;
  size_t number = 0;
  try {
    require(std::filesystem::file_size(path) <= kMaxFileBytes,
            "the file is larger than 128 MiB, the maximum size of a rank trace");
    std::ifstream file(path);
    require(file.is_open(), "the file cannot be opened");
    for (std::string line; std::getline(file, line);) {
      ++number;
      // The file of a killed rank ends in NUL bytes, possibly in the middle of a line.
      if (line.contains('\0') && parser.trace.size > 0) break;
      if (line.find_first_not_of(" \t\r") != std::string::npos) parser.read_line(line);
    }
    require(parser.trace.size > 0, "the file is empty");
  } catch (const std::exception& error) {
    throw std::runtime_error(std::format("{}{}: {}. Record the trace again, or remove the file",
                                         path.string(), number > 0 ? std::format(", line {}", number) : "",
                                         std::string_view(error.what()).substr(0, 200)));
  }
  return std::move(parser.trace);
}

}  // namespace

std::vector<std::filesystem::path> find_trace_files(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    if (entry.is_regular_file() && entry.path().extension() == ".rftrace") files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

std::vector<RankTrace> read_traces(const std::vector<std::filesystem::path>& files) {
  std::vector<RankTrace> traces;
  std::map<std::pair<std::string, int>, std::filesystem::path> sources;
  for (const std::filesystem::path& file : files) {
    const RankTrace& trace = traces.emplace_back(read_trace(file));
    const auto [source, is_new] = sources.try_emplace({trace.id, trace.rank}, file);
    if (!is_new) {
      throw std::runtime_error(std::format("{} and {} are both rank {} of {}; remove one",
                                           source->second.string(), file.string(), trace.rank, trace.name));
    }
  }
  std::ranges::stable_sort(
      traces, [](const RankTrace& a, const RankTrace& b) { return a.global_rank < b.global_rank; });
  return traces;
}

std::vector<MatchedCall> match_calls(std::vector<RankTrace>& traces) {
  // Collectives are numbered per communicator, and transfers per sender and receiver.
  std::map<std::tuple<std::string_view, int, int>, std::map<uint64_t, MatchedCall>> series;
  for (RankTrace& trace : traces) {
    for (Call& call : trace.calls) {
      const CallDescriptor& descriptor = trace.descriptors[call.descriptor];
      const int local_rank = descriptor.peer == kNoRank ? kNoRank : trace.rank;
      const bool sends = descriptor.collective == "send";
      series[{trace.id, sends ? local_rank : descriptor.peer, sends ? descriptor.peer : local_rank}]
            [call.number]
                .push_back({&trace, &call});
    }
  }
  std::vector<MatchedCall> matched;
  for (auto& [key, calls] : series) {
    for (auto& [number, rank_calls] : calls) matched.push_back(std::move(rank_calls));
  }
  return matched;
}

}  // namespace rankfold::tools::trace
