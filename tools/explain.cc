#include "explain.h"

#include <nlohmann/json.hpp>

#include <print>

#include "flags.h"
#include "rankfold/rankfold.hpp"

namespace rankfold::tools {
namespace {

const std::map<std::string, bool> kHasBlocks{
    {"all_reduce", false}, {"reduce", false},    {"broadcast", false},
    {"barrier", false},    {"all_gather", true}, {"reduce_scatter", true},
    {"all_to_all", true},  {"gather", true},     {"scatter", true}};

}  // namespace

Explain::Explain(CLI::App& command) {
  command.option_defaults()->always_capture_default();
  command.add_option("collective", collective_)
      ->transform(CLI::IsMember(kHasBlocks, CLI::ignore_case, CLI::ignore_underscore));
  command.add_option("-b,--bytes", bytes_, "Size of the larger buffer")->transform(make_size_validator(0));
  command.add_option("-d,--datatype", type_)->transform(CLI::IsMember(kTypes, CLI::ignore_case));
  command.add_option("-o,--op", op_)->transform(CLI::IsMember(kOps, CLI::ignore_case));
  command.add_option("--hosts", hosts_)->check(CLI::Range(1, 8192));
  command.add_option("-p,--ranks-per-host", ranks_per_host_)->check(CLI::Range(1, kMaxRanksPerHost));
  command.add_option("--latency", latency_, "One-way latency between hosts")
      ->default_str("25us")
      ->transform(make_unit_validator({{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}}, "25us or 1ms"));
  command.add_option("--bandwidth", bytes_per_second_, "Bandwidth per host and direction")
      ->default_str("10Gbit")
      ->transform(make_data_rate_validator());
  command.add_option("-r,--root", root_);
  command.add_option("--rank", rank_, "Rank whose steps are listed");
  command.add_option("--steps", steps_, "Maximum number of steps to list");
  command.add_flag("--json", json_, "Print JSON, with all steps");
}

int Explain::run() const {
  const rankfold_type type = kTypes.at(type_);
  const size_t unit = rankfold_type_size(type) *
                      (kHasBlocks.at(collective_) ? static_cast<size_t>(hosts_) * ranks_per_host_ : 1);
  const rankfold_question query{collective_.c_str(),
                                collective_ == "barrier" ? 0 : (bytes_ + unit - 1) / unit,
                                type,
                                kOps.at(op_),
                                root_,
                                rank_};
  const rankfold_cluster cluster{hosts_, ranks_per_host_, latency_, bytes_per_second_};
  rankfold_config config = RANKFOLD_CONFIG_INIT;
  config.dialect = RANKFOLD_DIALECT_HCCL;
  const char* text = nullptr;
  check(rankfold_explain(&text, &query, &cluster, &config));
  if (json_) {
    std::print("{}\n", text);
    return EXIT_SUCCESS;
  }

  const nlohmann::json explanation = nlohmann::json::parse(text);
  std::print("{} of {} bytes on {} host(s) of {} rank(s) uses {}: {}.\n", collective_, query.count * unit,
             hosts_, ranks_per_host_, explanation["algorithm"].get<std::string>(),
             explanation["reason"].get<std::string>());
  if (!explanation["simulated"].empty())
    std::print("\n{:<10} {:>16} {:>7} {:>9}\n", "algorithm", "simulated (us)", "hops", "messages");
  for (const nlohmann::json& row : explanation["simulated"]) {
    std::print("{:<10} {:>16.1f} {:>7} {:>9}\n", row["algorithm"].get<std::string>(),
               row["seconds"].get<double>() * 1e6, row["hops"].get<int>(), row["messages"].get<int>());
  }
  const nlohmann::json& steps = explanation["steps"];
  std::print("\nThe steps of rank {}, on {} chunk(s):\n", rank_, explanation["chunks"].get<int>());
  for (size_t index = 0; index < std::min(steps_, steps.size()); ++index)
    std::print("  {}\n", steps[index].get<std::string>());
  if (steps.size() > steps_) std::print("  and {} more; raise --steps\n", steps.size() - steps_);
  return EXIT_SUCCESS;
}

}  // namespace rankfold::tools
