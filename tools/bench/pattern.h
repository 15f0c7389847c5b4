// Test inputs that depend on rank and position, and their exact reduction, computed independently of the
// library.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "rankfold/rankfold.h"

namespace rankfold::bench {

// Selects a pre-multiplied sum in which each rank's factor is get_scale_factor(rank).
inline constexpr rankfold_op kScaledSum = -1;
inline int get_scale_factor(int rank) { return 2 - rank % 2; }

// A periodic sequence of elements. The period is prime, so a block at a wrong offset is detected.
class Pattern {
 public:
  struct Mismatches {
    size_t count = 0;
    size_t first = 0;
  };

  static Pattern make_input(rankfold_type type, std::optional<rankfold_op> op, int rank, int rank_count);
  static Pattern make_reduction(rankfold_type type, rankfold_op op, int rank_count);

  // buffer[0] corresponds to element `position` of the sequence.
  void fill(std::span<std::byte> buffer, size_t position) const;
  Mismatches compare(std::span<const std::byte> buffer, size_t position) const;
  std::span<const std::byte> get_element(size_t position) const;

 private:
  template <class Value>
  Pattern(rankfold_type type, size_t length, Value get_value);

  size_t element_bytes_;
  std::vector<std::byte> period_;
};

}  // namespace rankfold::bench
