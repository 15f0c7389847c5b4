#pragma once

#include <string_view>

#include "rankfold/diagnosis.h"
#include "rankfold/rankfold.hpp"

namespace rankfold::tools {

// True if a launcher started this process with rank != 0. Commands that only read files run on rank 0 alone.
// RANK and WORLD_SIZE without a launcher are ignored, since shells in a job's containers also have them.
inline bool is_nonzero_launcher_rank() {
  int rank = 0;
  int size = 1;
  check(rankfold_launcher_place(&rank, &size));
  return rank != 0 && std::string_view(rankfold_launcher()) != "RANK and WORLD_SIZE";
}

}  // namespace rankfold::tools
