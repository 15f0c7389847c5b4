#pragma once

#include "results/run.h"
#include "results/tokens.h"

namespace rankfold::results {

// Parses the rows of one nccl-tests table, with or without the redop and root columns.
class NcclRowParser {
 public:
  static bool is_header(Tokens tokens);
  static bool starts_row(Tokens tokens);

  void read_header(Tokens tokens);
  // nccl-tests prints a row in three writes, and log lines can appear between them.
  bool is_in_row() const { return pending_row_.has_value(); }
  void start_row(Tokens tokens);
  void continue_row(Tokens tokens);
  // Returns the out-of-place and in-place results once the pending row is complete and consistent.
  std::vector<Row> take_rows();

 private:
  std::optional<Row> read_cells(size_t first, bool in_place) const;

  size_t cells_per_placement_ = 4;
  std::optional<bool> has_root_;
  bool shows_cpu_time_ = false;
  std::optional<Row> pending_row_;
  std::vector<double> cells_;  // The cells after the size, count, type and redop columns. NaN represents N/A.
};

}  // namespace rankfold::results
