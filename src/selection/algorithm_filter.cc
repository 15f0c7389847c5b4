#include "selection/algorithm_filter.h"

#include <algorithm>

#include "selection/registry.h"
#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

std::string remove_underscores(std::string_view name) {
  std::string result(name);
  std::erase(result, '_');
  return result;
}

// Splits "prefix<separator>rest". Without a separator the prefix is empty.
std::pair<std::string_view, std::string_view> split_prefix(std::string_view text, char separator) {
  const size_t index = text.find(separator);
  if (index == std::string_view::npos) return {"", text};
  return {trim(text.substr(0, index)), trim(text.substr(index + 1))};
}

}  // namespace

AlgorithmFilter::AlgorithmFilter(std::string_view text, std::string_view variable) try {
  const std::string lowered = to_lower(text);
  const bool is_hccl = lowered.find("level") != std::string::npos || lowered.find('=') != std::string::npos;
  for (const std::string_view entry : split_list(lowered, is_hccl ? '/' : ';')) {
    is_hccl ? parse_hccl_entry(entry) : parse_nccl_entry(entry);
  }
} catch (const Error& error) {
  throw_invalid_argument("{}=\"{}\" is not allowed: {}", variable, text, error.what());
}

// [collective=]level0:NA;level1:name
void AlgorithmFilter::parse_hccl_entry(std::string_view entry) {
  const auto [collective, levels] = split_prefix(entry, '=');
  for (const std::string_view item : split_list(levels, ';')) {
    const auto [level, name] = split_prefix(item, ':');
    if (level == "level1" || level.empty()) {
      set_allowed(collective, resolve_name(name));
    } else if (level != "level0" &&
               level != "level2") {  // HCCL's intra-host and inter-supernode levels are ignored.
      throw_invalid_argument("there is no {}; write level0:NA;level1:NAME", level);
    }
  }
}

// [collective:][^]name,name
void AlgorithmFilter::parse_nccl_entry(std::string_view entry) {
  const auto [collective, list] = split_prefix(entry, ':');
  const bool excludes = list.starts_with('^');
  std::set<std::string_view> named;
  for (const std::string_view name : split_list(list.substr(excludes ? 1 : 0), ','))
    named.merge(resolve_name(name));
  std::set<std::string_view> allowed;
  for (const Algorithm& algorithm : get_algorithms(AlgorithmScope::inter_host)) {
    if (excludes ? !named.contains(algorithm.name) && algorithm.is_automatic : named.contains(algorithm.name))
      allowed.insert(algorithm.name);
  }
  set_allowed(collective, allowed);
}

void AlgorithmFilter::set_allowed(std::string_view collective, const std::set<std::string_view>& names) {
  bool is_known = false;
  for (size_t index = 0; index < kCollectives.size(); ++index) {
    if (!collective.empty() && remove_underscores(collective) != remove_underscores(kCollectives[index].name))
      continue;
    allowed_[index] = names;
    is_known = true;
  }
  if (!is_known) throw_invalid_argument("{} is not a collective, such as allreduce or allgather", collective);
}

std::set<std::string_view> AlgorithmFilter::resolve_name(std::string_view name) {
  if (name == "auto" || name == "na" || name == "ahc") return {};
  requests_switch_offload_ |= name.starts_with("collnet") || name.starts_with("nvls");
  std::vector<std::string_view> known;
  for (const Algorithm& algorithm : get_algorithms(AlgorithmScope::inter_host)) {
    const std::vector<std::string_view> aliases = split_list(algorithm.aliases, ' ');
    if (name == algorithm.name || std::count(aliases.begin(), aliases.end(), name) > 0)
      return {algorithm.name};
    known.push_back(algorithm.name);
    known.insert(known.end(), aliases.begin(), aliases.end());
  }
  throw_invalid_argument("there is no algorithm \"{}\"; use auto, {}", name, join(known, ", "));
}

}  // namespace rankfold
