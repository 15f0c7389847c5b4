#pragma once

#include <list>

#include "rankfold/ops_kernel.hpp"
#include "settings.h"

namespace rankfold::ops {

// An LRU cache of prepared kernels.
class KernelCache {
 public:
  std::shared_ptr<const Prepared> find(const std::string& key);
  void add(const std::string& key, std::shared_ptr<const Prepared> prepared, size_t capacity);

 private:
  std::list<std::pair<std::string, std::shared_ptr<const Prepared>>> entries_;
};

// One instance of a definition in a program, with its kernel cache. The program's mutex guards it.
class Runner {
 public:
  Runner(Definition definition, const Settings& settings);

  const Definition& definition() const { return *definition_; }
  std::shared_ptr<const Prepared> prepare(const Inputs& inputs, const std::vector<Spec>& outputs);

 private:
  std::shared_ptr<const Definition> definition_;
  size_t local_capacity_;
  size_t global_capacity_;
  KernelCache cache_;
};

}  // namespace rankfold::ops
