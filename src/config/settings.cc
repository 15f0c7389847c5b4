#include "config/settings.h"

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <format>
#include <optional>

#include "config/nccl_conf.h"
#include "config/settings_table.h"
#include "util/error.h"
#include "util/text.h"

namespace rankfold {
namespace {

// A setting's text before it is parsed.
struct RawValue {
  std::string text;
  std::string_view source;
  SettingRange range;
  double units_per_row_unit = 1;
};

// Validates all of `config`, and returns the value that it gives to the setting `name`.
std::optional<std::string_view> find_override(const rankfold_config* config, std::string_view name) {
  if (config == nullptr) return std::nullopt;
  if (config->size < sizeof(rankfold_config))
    throw_invalid_argument("config.size={} is invalid; initialize config with RANKFOLD_CONFIG_INIT",
                           config->size);
  if (config->dialect < RANKFOLD_DIALECT_NATIVE || config->dialect > RANKFOLD_DIALECT_NCCL) {
    throw_invalid_argument("config.dialect={} is invalid; use a constant such as RANKFOLD_DIALECT_NATIVE",
                           static_cast<int>(config->dialect));
  }
  std::optional<std::string_view> value;
  for (const char* const* item = config->settings; item != nullptr && *item != nullptr; ++item) {
    const std::string_view text = *item;
    const size_t equals = text.find('=');
    const std::string_view item_name = trim(text.substr(0, equals));
    if (equals == std::string_view::npos ||
        !std::ranges::contains(get_setting_rows(), item_name, &SettingRow::name)) {
      throw_invalid_argument(
          "config.settings has \"{}\"; write RANKFOLD_NAME=value, with a name that `rankfold env` lists",
          text);
    }
    if (item_name == name && !value) value = trim(text.substr(equals + 1));
  }
  return value;
}

// A vendor's dialect reads only that vendor's aliases.
bool is_alias_read(rankfold_dialect dialect, const SettingRow& row, const SettingAlias& alias) {
  if (row.is_for_operators()) return true;
  if (dialect == RANKFOLD_DIALECT_NATIVE) return row.reads_aliases_natively;
  if (dialect == RANKFOLD_DIALECT_NCCL) return alias.name.starts_with("NCCL_");
  return alias.name.starts_with("HCCL_") || alias.name.starts_with("LCCL_");
}

// In order of precedence: `config`, the RANKFOLD_ variable, the aliases, the default.
RawValue find_raw_value(const SettingRow& row, const rankfold_config* config) {
  if (const auto text = find_override(config, row.name)) return {std::string(*text), "config", row.range};
  if (const auto text = get_env(row.name); !text.empty()) return {std::string(text), row.name, row.range};
  const rankfold_dialect dialect = config != nullptr ? config->dialect : RANKFOLD_DIALECT_NATIVE;
  std::string_view default_value = row.default_value;
  for (const SettingAlias& alias : row.aliases) {
    if (!is_alias_read(dialect, row, alias)) continue;
    const std::string text =
        dialect == RANKFOLD_DIALECT_NCCL ? get_nccl_variable(alias.name) : std::string(get_env(alias.name));
    if (!text.empty())
      return {text, alias.name, alias.range.max > 0 ? alias.range : row.range, alias.units_per_row_unit};
    if (!alias.default_value.empty()) default_value = alias.default_value;
  }
  return {std::string(default_value), "default", row.range};
}

// Returns the number, or the index of the keyword. Empty if `raw` is invalid for `row`.
std::optional<double> parse_value(const SettingRow& row, const RawValue& raw) {
  const std::string text = to_lower(raw.text);
  for (size_t index = 0; index < row.keywords.size(); ++index) {
    if (std::ranges::contains(split(to_lower(row.keywords[index]), '|'), text)) return index;
  }
  double number = 0;
  const bool is_hex = text.starts_with("0x");
  const char* const text_end = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + (is_hex ? 2 : 0), text_end, number,
                                            is_hex ? std::chars_format::hex : std::chars_format::general);
  const bool is_real = row.field.type == SettingField::Type::real;
  const bool is_valid = row.keywords.empty() && error == std::errc() && end == text_end &&
                        number >= raw.range.min && number <= raw.range.max &&
                        (is_real || number == std::floor(number));
  if (!is_valid) return std::nullopt;
  return is_real ? number : std::ceil(number / raw.units_per_row_unit);
}

std::string_view get_first_spelling(std::string_view keyword) { return keyword.substr(0, keyword.find('|')); }

}  // namespace

std::string_view get_env(std::string_view name) {
  const char* value = std::getenv(std::string(name).c_str());
  return value == nullptr ? "" : trim(value);
}

std::string format_allowed_values(const SettingRow& row, SettingRange range) {
  if (row.field.type == SettingField::Type::text) return "text";
  if (!row.keywords.empty()) {
    std::vector<std::string_view> spellings(row.keywords.size());
    std::ranges::transform(row.keywords, spellings.begin(), get_first_spelling);
    return join(spellings, ", ");
  }
  if (range.min > 0 && range.min < 1e-9) return "a positive number";
  return std::format("a {}number from {:.16g} to {:.16g}",
                     row.field.type == SettingField::Type::real ? "" : "whole ", range.min, range.max);
}

SettingValue resolve_setting(const SettingRow& row, const rankfold_config* config, Settings& settings) {
  const RawValue raw = find_raw_value(row, config);
  const std::string_view variable = raw.source == "config" || raw.source == "default" ? row.name : raw.source;
  settings.sources.emplace_back(row.name, variable);
  SettingValue value{row.is_hidden && !raw.text.empty() ? "(hidden)" : raw.text, std::string(raw.source), ""};
  std::optional<double> number = 0;
  if (row.field.type != SettingField::Type::text) {
    number = parse_value(row, raw);
    if (!number) {
      value.error_message = std::format("{}=\"{}\" is not allowed; use {}", variable, raw.text,
                                        format_allowed_values(row, raw.range));
      return value;
    }
    value.text = row.keywords.empty()
                     ? std::format("{:.15g}", *number)
                     : std::string(get_first_spelling(row.keywords[static_cast<size_t>(*number)]));
  }
  if (row.field.store != nullptr) row.field.store(settings, *number, raw.text);
  return value;
}

std::string_view Settings::get_source(std::string_view name) const {
  const auto found = std::ranges::find(sources, name, &decltype(sources)::value_type::first);
  return found != sources.end() ? found->second : name;
}

Settings Settings::load(const rankfold_config* config) {
  Settings settings;
  settings.shared_settings = "Rankfold version=" RANKFOLD_VERSION "\n";
  for (const SettingRow& row : get_setting_rows()) {
    if (row.is_for_operators()) continue;
    const SettingValue value = resolve_setting(row, config, settings);
    if (!value.error_message.empty()) throw Error(RANKFOLD_INVALID_ARGUMENT, value.error_message);
    if (row.must_match) settings.shared_settings += std::format("{}={}\n", row.name, to_lower(value.text));
  }
  if (config != nullptr) settings.dialect = config->dialect;
  if (settings.intra_shm == Toggle::on && settings.intra_network) {
    throw_invalid_argument(
        "HCCL_INTRA_PCIE_ENABLE and HCCL_INTRA_ROCE_ENABLE (or their RANKFOLD_ names) are both 1; unset one");
  }
  if (settings.transport == TransportKind::rdma && settings.rdma_disabled) {
    throw_invalid_argument("RANKFOLD_TRANSPORT=rdma, but {} is 1; unset one",
                           settings.get_source("RANKFOLD_RDMA_DISABLE"));
  }
  if (settings.get_source("RANKFOLD_RDMA_TC") == "HCCL_RDMA_TC" && settings.traffic_class % 4 != 0) {
    throw_invalid_argument(
        "HCCL_RDMA_TC=\"{}\" is not allowed; use a multiple of 4, which is the DSCP times 4",
        settings.traffic_class);
  }
  return settings;
}

}  // namespace rankfold
