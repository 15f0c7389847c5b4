// The out-of-band channel between the `rankfold doctor` processes of one job.
#pragma once

#include <algorithm>

#include "doctor/findings.h"
#include "json_util.h"

namespace rankfold::results {

NLOHMANN_JSON_SERIALIZE_ENUM(Severity, {{Severity::ok, "ok"},
                                        {Severity::note, "note"},
                                        {Severity::warning, "warning"},
                                        {Severity::fault, "fault"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finding, check, severity, summary, evidence, fix, host)

}  // namespace rankfold::results

namespace rankfold::tools::doctor {

using Json = nlohmann::json;

class Session {
 public:
  Session(double seconds, const rankfold_config& config) {
    check(rankfold_survey_open(&survey_, &rank_, &size_, seconds, &config));
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { rankfold_survey_close(survey_); }

  rankfold_survey* get() const { return survey_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_root() const { return rank_ == 0; }

  // Returns all ranks' values on rank 0, and an empty vector elsewhere.
  std::vector<Json> gather(const Json& local_value) const {
    const Json texts = call_json_api([&](const char** json) {
      return rankfold_survey_gather(survey_, dump_json(local_value).c_str(), json);
    });
    std::vector<Json> all;
    for (const Json& text : texts) all.push_back(Json::parse(text.get<std::string>()));
    return all;
  }
  // Returns rank 0's `local_value` on every rank.
  Json broadcast(const Json& local_value) const {
    return call_json_api([&](const char** json) {
      return rankfold_survey_broadcast(survey_, dump_json(local_value).c_str(), json);
    });
  }

 private:
  rankfold_survey* survey_ = nullptr;
  int rank_ = 0;
  int size_ = 1;
};

// Identical on all ranks.
struct JobLayout {
  std::vector<int> host_of;  // Indexed by rank. The other vectors are indexed by host.
  std::vector<std::string> names;
  std::vector<std::string> addresses;  // The first advertised address.
  std::vector<std::string> cpus;

  int hosts() const { return static_cast<int>(names.size()); }
  int get_leader(int host) const {
    return static_cast<int>(std::ranges::find(host_of, host) - host_of.begin());
  }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobLayout, host_of, names, addresses, cpus)

}  // namespace rankfold::tools::doctor
