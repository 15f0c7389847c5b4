#pragma once

#include <memory>
#include <string>

#include "cell.h"

namespace comparison {

// A collective library under test, with a communicator of all ranks.
class Library {
 public:
  virtual ~Library() = default;

  // Allocates from the library's shared heap. The memory is never freed.
  virtual void* allocate(size_t bytes) const = 0;
  // Returns the closest call to `spec` that the library supports.
  virtual Cell make_cell(const CellSpec& spec, RankInfo rank_info, Buffers buffers) const {
    return {spec, rank_info, buffers};
  }
  // Returns when the collective is complete on this rank.
  virtual void call(const Cell& cell) const = 0;
};

// Loads the Rankfold in `prefix`, an installed tree or a build tree. With `use_private_namespace` it gets a
// linker namespace of its own, so that one process can hold two builds whose sonames are equal.
std::unique_ptr<Library> load_rankfold(const std::string& prefix, bool use_private_namespace,
                                       RankInfo rank_info);

}  // namespace comparison
