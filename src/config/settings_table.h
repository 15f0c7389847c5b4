// One table drives parsing, `rankfold env` and the settings reference.
#pragma once

#include <span>
#include <type_traits>

#include "config/settings.h"

namespace rankfold {

struct SettingRange {
  double min = 0;
  double max = 0;
};

// A vendor's name for a setting.
struct SettingAlias {
  std::string_view name;
  SettingRange range{};              // Set if it differs from the row's.
  std::string_view default_value{};  // Set if the dialect that reads this alias has its own default.
  double units_per_row_unit = 1;
};

// The type of a setting, and where Settings stores it.
struct SettingField {
  enum class Type { integer, real, text };

  Type type = Type::integer;
  // Null if the engine only validates the setting. Front ends read those with rankfold_setting_get().
  void (*store)(Settings& settings, double number, std::string_view text) = nullptr;
};

// The field for `kMember`, a pointer to a member of Settings.
template <auto kMember, class T = std::remove_reference_t<decltype(std::declval<Settings&>().*kMember)>>
inline constexpr SettingField kField{
    std::is_same_v<T, std::string> ? SettingField::Type::text
    : std::is_floating_point_v<T>  ? SettingField::Type::real
                                   : SettingField::Type::integer,
    [](Settings& settings, [[maybe_unused]] double number, [[maybe_unused]] std::string_view text) {
      if constexpr (std::is_same_v<T, std::string>) {
        settings.*kMember = text;
      } else {
        settings.*kMember = static_cast<T>(number);
      }
    }};

struct SettingRow {
  std::string_view name;
  std::vector<SettingAlias> aliases{};
  SettingField field{};
  std::string_view default_value{};
  SettingRange range{};
  std::vector<std::string_view>
      keywords{};                       // Keyword i, in any of its "|"-separated spellings, has the value i.
  bool must_match = false;              // Ranks compare it during bootstrap.
  bool reads_aliases_natively = false;  // The native dialect reads the aliases too.
  bool is_hidden = false;               // Its value is never displayed.
  std::string_view help;

  // Every dialect reads such a row's aliases, and an invalid value fails only the operators.
  bool is_for_operators() const { return name.starts_with("RANKFOLD_OPS_"); }
};

struct SettingValue {
  std::string text;
  std::string source;         // A variable's name, "config" or "default".
  std::string error_message;  // Empty if the value is valid.
};

std::span<const SettingRow> get_setting_rows();

// Describes the values that `row` accepts, given the `range` of the row or of one of its aliases.
std::string format_allowed_values(const SettingRow& row, SettingRange range);

// Looks up the value of `row` in `config`, the environment and its default, and stores it in `settings` if
// valid.
SettingValue resolve_setting(const SettingRow& row, const rankfold_config* config, Settings& settings);

}  // namespace rankfold
