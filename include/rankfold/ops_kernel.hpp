// The interface for defining custom operations.
#pragma once

#include <functional>
#include <numeric>
#include <vector>

#include "rankfold/rankfold.hpp"

namespace rankfold::ops {

using Shape = std::vector<size_t>;

struct Spec {
  rankfold_type type;
  Shape shape;

  size_t columns() const { return shape.empty() ? 1 : shape.back(); }
  size_t rows() const {
    return std::accumulate(shape.begin(), shape.end() - (shape.empty() ? 0 : 1), size_t{1},
                           std::multiplies());
  }
  size_t count() const { return rows() * columns(); }
  size_t bytes() const { return count() * rankfold_type_size(type); }
  bool operator==(const Spec&) const = default;
};

// Formats `spec` like "fp32[2, 3]".
RANKFOLD_API std::string to_string(const Spec& spec);

// A kernel has `units` of work, in tiles of `per_tile` units. Tiles run in parallel on OpenMP threads.
struct Tiling {
  size_t units = 1;
  size_t per_tile = 1;
  bool operator==(const Tiling&) const = default;
};

// The arguments of one kernel invocation, which processes the units in [begin, end).
struct Launch {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* scratch;              // Shared by the kernels of one runner.
  rankfold_stream* communication;  // For collectives that overlap the runner's later kernels.
  size_t begin;
  size_t end;
};

struct Kernel {
  std::string name;
  Tiling tiling;
  std::function<void(const Launch&)> run;
};

// The kernels that a runner launches for one set of input specs.
struct Prepared {
  std::vector<Kernel> kernels;
  size_t scratch_bytes = 0;
};

struct Definition;

class RANKFOLD_API Inputs {
 public:
  Inputs(const Definition& definition, std::vector<Spec> specs)
      : definition_(&definition), specs_(std::move(specs)) {}

  const Spec& operator[](size_t index) const { return specs_[index]; }
  const std::vector<Spec>& all() const { return specs_; }
  // Throws "OPERATION: `INPUT` is SPEC, but must REQUIREMENT" for input `index`.
  [[noreturn]] void refuse(size_t index, const std::string& requirement) const;

 private:
  const Definition* definition_;
  std::vector<Spec> specs_;
};

struct Definition {
  std::string name;
  std::vector<std::string> inputs;
  std::function<std::vector<Spec>(const Inputs&)> infer;
  // Called with the input specs and the inferred output specs.
  std::function<Prepared(const Inputs&, const std::vector<Spec>&)> prepare;
  // Part of the global kernel cache's key, with `name` and the input specs. It must encode everything that
  // `prepare` captures.
  std::string parameters{};
  size_t outputs = 1;
};

}  // namespace rankfold::ops
