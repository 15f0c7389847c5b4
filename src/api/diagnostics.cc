#include "rankfold/diagnosis.h"

#include "api/boundary.h"
#include "diagnostics/host_info.h"
#include "diagnostics/running_communicators.h"
#include "diagnostics/session.h"
#include "util/json.h"

using namespace rankfold;

struct rankfold_survey : DiagnosticSession {
  using DiagnosticSession::DiagnosticSession;
};

namespace {

// Stores the result of `produce` in `*output`, the C parameter `name`, which is checked first. The type of
// `produce` is the storage key, so each C function has its own string.
rankfold_status return_string(const char** output, const char* name, auto produce) {
  return translate_errors([&] {
    require_non_null(output, name) = "";
    *output = store_string(produce(), typeid(produce).name());
  });
}

}  // namespace

rankfold_status rankfold_trace_start(const char* directory) {
  return translate_errors([&] {
    if (require_non_null(directory, "directory") == '\0')
      throw_invalid_argument("the trace directory is an empty string");
    set_process_trace_directory(directory);
  });
}

rankfold_status rankfold_trace_stop() {
  return translate_errors([] { set_process_trace_directory(""); });
}

rankfold_status rankfold_launcher_place(int* rank, int* size) {
  return translate_errors([&] {
    std::tie(require_non_null(rank, "rank"), require_non_null(size, "size")) = get_launcher_rank_and_size();
  });
}

rankfold_status rankfold_running_communicators(const char** json) {
  return return_string(json, "json", [] { return to_json_string(list_running_communicators()); });
}

rankfold_status rankfold_host_facts(const char** json, const rankfold_config* config) {
  return return_string(json, "json", [&] { return to_json_string(get_host_info(config)); });
}

rankfold_status rankfold_survey_open(rankfold_survey** survey, int* rank, int* size, double timeout_seconds,
                                     const rankfold_config* config) {
  return translate_errors([&] {
    require_non_null(survey, "survey") = nullptr;
    require_non_null(rank, "rank") = require_non_null(size, "size") = -1;
    check_timeout(timeout_seconds);
    *survey = new rankfold_survey(timeout_seconds, config);
    *rank = (*survey)->rank();
    *size = (*survey)->size();
  });
}

rankfold_status rankfold_survey_close(rankfold_survey* survey) {
  return translate_errors([&] {
    const std::unique_ptr<rankfold_survey> owned(survey);
    if (owned) owned->finish();
  });
}

rankfold_status rankfold_survey_gather(rankfold_survey* survey, const char* text, const char** json) {
  return return_string(json, "json", [&] {
    return to_json_string(require_non_null(survey, "survey").gather(&require_non_null(text, "text")));
  });
}

rankfold_status rankfold_survey_broadcast(rankfold_survey* survey, const char* text, const char** received) {
  return return_string(received, "received", [&] {
    return require_non_null(survey, "survey").broadcast(&require_non_null(text, "text"));
  });
}

rankfold_status rankfold_survey_listen(rankfold_survey* survey, const char** error_message) {
  return return_string(error_message, "error_message",
                       [&] { return require_non_null(survey, "survey").start_listening(); });
}

rankfold_status rankfold_survey_unique_id(rankfold_survey* survey, int is_single_host,
                                          rankfold_unique_id* id) {
  return translate_errors([&] {
    require_non_null(id, "id");
    *id = require_non_null(survey, "survey").create_unique_id(is_single_host != 0);
  });
}

rankfold_status rankfold_survey_probe(rankfold_survey* survey, int rank, rankfold_probe probe,
                                      const char** json) {
  return return_string(json, "json", [&] {
    if (probe < RANKFOLD_PROBE_PORT || probe > RANKFOLD_PROBE_SPEED)
      throw_invalid_argument("probe={} is not a probe; use a constant such as RANKFOLD_PROBE_PORT",
                             static_cast<int>(probe));
    return to_json_string(require_non_null(survey, "survey").probe_rank(rank, probe));
  });
}
