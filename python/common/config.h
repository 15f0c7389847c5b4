#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "rankfold/rankfold.hpp"

namespace rankfold::python {

// A rankfold_config that owns its strings.
class Config {
 public:
  Config(std::vector<std::string> settings, bool is_hccl, std::string name = "")
      : settings_(std::move(settings)), name_(std::move(name)) {
    for (const std::string& setting : settings_) setting_pointers_.push_back(setting.c_str());
    setting_pointers_.push_back(nullptr);
    config_ = {sizeof config_, is_hccl ? RANKFOLD_DIALECT_HCCL : RANKFOLD_DIALECT_NATIVE, name_.c_str(),
               setting_pointers_.data()};
  }
  Config(const Config&) = delete;
  Config& operator=(const Config&) = delete;

  const rankfold_config* get() const { return &config_; }

 private:
  std::vector<std::string> settings_;
  std::string name_;
  std::vector<const char*> setting_pointers_;
  rankfold_config config_{};
};

inline rankfold_unique_id to_unique_id(std::string_view bytes) {
  rankfold_unique_id id{};
  if (bytes.size() != sizeof id)
    throw Error(RANKFOLD_INVALID_ARGUMENT, "`unique_id` must be the 128 bytes that unique_id() returned");
  std::memcpy(&id, bytes.data(), sizeof id);
  return id;
}

}  // namespace rankfold::python
