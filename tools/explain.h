#pragma once

#include <CLI/App.hpp>
#include <string>

namespace rankfold::tools {

// The flags and implementation of `rankfold explain`.
class Explain {
 public:
  explicit Explain(CLI::App& command);
  int run() const;

 private:
  std::string collective_ = "all_reduce";
  size_t bytes_ = size_t{1} << 20;
  std::string type_ = "fp32";
  std::string op_ = "sum";
  int hosts_ = 1;
  int ranks_per_host_ = 8;
  double latency_ = 25e-6;
  double bytes_per_second_ = 1.25e9;
  int root_ = 0;
  int rank_ = 0;
  size_t steps_ = 40;
  bool json_ = false;
};

}  // namespace rankfold::tools
