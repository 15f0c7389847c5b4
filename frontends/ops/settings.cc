#include "settings.h"

#include <map>

#include "errors.h"

namespace rankfold::ops {
namespace {

// Returns the values by name, without the prefix. One pass suffices, as the operators' rows are adjacent.
std::map<std::string, std::string> read_setting_values() {
  constexpr std::string_view kPrefix = "RANKFOLD_OPS_";
  std::map<std::string, std::string> values;
  for (size_t index = rankfold_setting_count(); index-- > 0;) {
    rankfold_setting row{};
    check(rankfold_setting_get(index, nullptr, &row));
    if (std::string_view(row.name).starts_with(kPrefix)) {
      if (*row.problem != '\0') throw_invalid_argument("{}", row.problem);
      values.emplace(row.name + kPrefix.size(), row.value);
    } else if (!values.empty()) {
      break;
    }
  }
  return values;
}

}  // namespace

Settings Settings::load() {
  const auto values = read_setting_values();
  const auto get_integer = [&](const char* name) { return std::stoul(values.at(name)); };
  const auto get_flag = [&](const char* name) { return get_integer(name) != 0; };
  return {.task_queue = static_cast<TaskQueueLevel>(get_integer("TASK_QUEUE")),
          .launch_blocking = get_flag("LAUNCH_BLOCKING"),
          .sync_every_kernel = get_flag("SYNC_EVERY_KERNEL"),
          .sync_every_runner = get_flag("SYNC_EVERY_RUNNER"),
          .sync_every_operation = get_flag("SYNC_EVERY_OPERATION"),
          .local_cache_capacity = get_integer("LOCAL_CACHE"),
          .global_cache_capacity = get_integer("GLOBAL_CACHE"),
          .workspace_policy = static_cast<AllocationPolicy>(get_integer("WORKSPACE_ALGORITHM")),
          .compare_tiling = get_flag("COMPARE_TILING"),
          .shuffle_k = get_flag("SHUFFLE_K"),
          .quantize_symmetric = get_flag("QUANT_MIN_NEG_127"),
          .comm_id = values.at("COMM_ID"),
          .name_suffix = values.at("NAME_SUFFIX")};
}

}  // namespace rankfold::ops
