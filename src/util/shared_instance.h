#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace rankfold {

// Returns the process-wide Value for `key`. If no owner holds one, it is constructed from `args`.
template <class Value, class Key, class... Args>
std::shared_ptr<Value> get_shared_instance(const Key& key, Args&&... args) {
  static std::mutex mutex;
  static auto* const instances = new std::map<Key, std::weak_ptr<Value>>;
  const std::lock_guard lock(mutex);
  std::erase_if(*instances, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Value> instance = (*instances)[key].lock();
  if (!instance) (*instances)[key] = instance = std::make_shared<Value>(std::forward<Args>(args)...);
  return instance;
}

}  // namespace rankfold
