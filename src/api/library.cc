// The C functions for errors, types, settings and memory.

#include "api/boundary.h"
#include "config/settings_table.h"
#include "selection/tuning_file.h"
#include "util/interruption.h"
#include "util/log.h"
#include "util/text.h"

using namespace rankfold;

namespace {

thread_local std::string last_error;

std::byte* as_bytes(void* memory) { return static_cast<std::byte*>(memory); }

}  // namespace

const char* rankfold::store_string(std::string value, std::string_view key, int index) {
  static thread_local std::map<std::pair<std::string_view, int>, std::string> strings;
  return (strings[{key, index}] = std::move(value)).c_str();
}

rankfold_status rankfold::report_error(const Error& error) {
  try {
    last_error = error.what();
    if (error.status() != RANKFOLD_BUSY) log_error(last_error);
  } catch (const std::bad_alloc&) {
    if (last_error != error.what()) last_error = "out of memory";  // It fits the string's inline storage.
  }
  return error.status();
}

const char* rankfold_version() { return RANKFOLD_VERSION; }

const char* rankfold_last_error() { return last_error.c_str(); }

const char* rankfold_status_name(rankfold_status status) {
  static constexpr std::array kNames{
      "ok",        "invalid argument", "unsupported", "out of memory", "system error",  "timeout",
      "peer lost", "mismatch",         "aborted",     "busy",          "internal error"};
  return static_cast<size_t>(status) < kNames.size() ? kNames[status] : "unknown status";
}

const char* rankfold_type_name(rankfold_type type) {
  return static_cast<size_t>(type) < kTypes.size() ? kTypes[type].name.data() : "";
}

size_t rankfold_type_size(rankfold_type type) {
  return static_cast<size_t>(type) < kTypes.size() ? kTypes[type].size : 0;
}

void rankfold_set_interrupt_check(int (*check)()) { set_interrupt_check(check); }

size_t rankfold_setting_count() { return get_setting_rows().size(); }

rankfold_status rankfold_setting_get(size_t index, const rankfold_config* config, rankfold_setting* setting) {
  return translate_errors([&] {
    if (index >= get_setting_rows().size())
      throw_invalid_argument("index={} is out of range [0, {}) for the settings", index,
                             get_setting_rows().size());
    const SettingRow& row = get_setting_rows()[index];
    Settings settings;
    SettingValue value = resolve_setting(row, config, settings);
    try {
      check_algorithm_settings(settings);
      load_tuning(settings);
    } catch (const Error& error) {
      value.error_message = error.what();
    }
    std::vector<std::string_view> aliases;
    aliases.reserve(row.aliases.size());
    for (const SettingAlias& alias : row.aliases) aliases.push_back(alias.name);
    int stored_count = 0;
    const auto store = [&](std::string_view text) {
      return store_string(std::string(text), "setting", stored_count++);
    };
    require_non_null(setting, "setting") = {
        store(row.name),          store(join(aliases, " ")), store(format_allowed_values(row, row.range)),
        store(row.default_value), store(row.help),           store(value.text),
        store(value.source),      store(value.error_message)};
  });
}

rankfold_status rankfold_malloc(void** memory, size_t bytes) {
  return rankfold_malloc_configured(memory, bytes, nullptr);
}

rankfold_status rankfold_malloc_configured(void** memory, size_t bytes, const rankfold_config* config) {
  return translate_errors([&] {
    require_non_null(memory, "memory") = nullptr;
    *memory = Heap::get_instance().allocate(bytes, Settings::load(config).huge_pages != Toggle::off);
  });
}

rankfold_status rankfold_free(void* memory) {
  return translate_errors([&] {
    if (memory != nullptr) Heap::get_instance().free(as_bytes(memory));
  });
}

rankfold_status rankfold_map(void* address, void* memory, size_t bytes) {
  return translate_errors([&] {
    Heap::get_instance().map_alias(&require_non_null(as_bytes(address), "address"), as_bytes(memory), bytes);
  });
}

rankfold_status rankfold_unmap(void* address) {
  return translate_errors([&] { Heap::get_instance().unmap_alias(as_bytes(address)); });
}
