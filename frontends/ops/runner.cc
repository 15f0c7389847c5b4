#include "runner.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <format>
#include <map>
#include <mutex>

#include "errors.h"
#include "rankfold/ops.hpp"

namespace rankfold::ops {
namespace {

std::atomic<uint64_t> preparation_count;

struct SharedCaches {
  std::mutex mutex;
  std::map<std::string, KernelCache> by_name;
};

}  // namespace

uint64_t preparations() { return preparation_count; }

std::string to_string(const Spec& spec) {
  return std::format("{}{}", rankfold_type_name(spec.type), spec.shape);
}

void Inputs::refuse(size_t index, const std::string& requirement) const {
  ops::throw_invalid_argument("{}: `{}` is {}, but must {}", definition_->name, definition_->inputs[index],
                              to_string(specs_[index]), requirement);
}

std::shared_ptr<const Prepared> KernelCache::find(const std::string& key) {
  const auto found = std::ranges::find_if(entries_, [&](const auto& entry) { return entry.first == key; });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->second;
}

void KernelCache::add(const std::string& key, std::shared_ptr<const Prepared> prepared, size_t capacity) {
  entries_.emplace_front(key, std::move(prepared));
  entries_.resize(std::min(entries_.size(), capacity));
}

Runner::Runner(Definition definition, const Settings& settings)
    : definition_(std::make_shared<Definition>(std::move(definition))),
      local_capacity_(settings.local_cache_capacity),
      global_capacity_(settings.global_cache_capacity) {}

std::shared_ptr<const Prepared> Runner::prepare(const Inputs& inputs, const std::vector<Spec>& outputs) {
  static auto* const shared = new SharedCaches;  // Never destroyed: threads may use it during exit.
  std::string key = definition_->parameters;
  for (const Spec& spec : inputs.all()) key += to_string(spec);
  std::shared_ptr<const Prepared> prepared = cache_.find(key);
  if (prepared) return prepared;

  const std::lock_guard lock(shared->mutex);
  KernelCache& global_cache = shared->by_name[definition_->name];
  prepared = global_cache.find(key);
  if (!prepared) {
    prepared = std::make_shared<Prepared>(definition_->prepare(inputs, outputs));
    global_cache.add(key, prepared, global_capacity_);
    ++preparation_count;
  }
  cache_.add(key, prepared, local_capacity_);
  return prepared;
}

}  // namespace rankfold::ops
