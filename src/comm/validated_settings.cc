#include "comm/validated_settings.h"

#include "selection/planner.h"
#include "selection/tuning_file.h"
#include "transport/verbs/ports.h"
#include "util/log.h"
#include "util/text.h"

namespace rankfold {

void check_algorithm_settings(const Settings& settings) {
  if (!settings.host_algorithm.empty()) check_algorithm_name(to_lower(settings.host_algorithm));
  if (!settings.algorithms.empty())
    std::ignore = AlgorithmFilter(settings.algorithms, settings.get_source("RANKFOLD_ALGO"));
}

Settings load_validated_settings(const rankfold_config* config) {
  Settings settings = Settings::load(config);
  check_algorithm_settings(settings);
  load_tuning(settings);
  std::ignore = verbs::PortFilter(settings);
  configure_log({settings.debug, settings.debug_topics, settings.debug_file,
                 settings.get_source("RANKFOLD_DEBUG_FILE"), settings.dialect == RANKFOLD_DIALECT_NCCL});
  if (is_log_topic_enabled("coll") || is_log_topic_enabled("p2p")) settings.entry_log = true;
  return settings;
}

}  // namespace rankfold
