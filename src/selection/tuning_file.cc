#include "selection/tuning_file.h"

#include <format>

#include "selection/tuning_table.h"
#include "util/error.h"
#include "util/json_file.h"
#include "util/secret.h"
#include "util/text.h"

namespace rankfold {
namespace {

constexpr int kFormatVersion = 1;
constexpr size_t kMaxRules = 10'000;

size_t get_byte_count(const JsonFile& file, const nlohmann::json& choice, const char* key) {
  if (!choice.contains(key) || !choice[key].is_number_unsigned())
    file.throw_invalid(std::format("each choice needs \"{}\", as a whole number", key));
  return choice[key];
}

TuningTable::Rule read_rule(const JsonFile& file, const nlohmann::json& choice) {
  const std::string name = to_lower(JsonFile::get_string(choice, "collective"));
  const std::optional<Collective> collective = find_collective(name);
  if (!collective)
    file.throw_invalid(std::format("there is no collective \"{}\"; use a name such as all_reduce", name));
  return {file.get_int(choice, "hosts"),
          file.get_int(choice, "ranks"),
          *collective,
          get_byte_count(file, choice, "min_bytes"),
          get_byte_count(file, choice, "max_bytes"),
          to_lower(JsonFile::get_string(choice, "algorithm"))};
}

TuningTable read_tuning(const std::string& path) {
  const JsonFile file(path, "tuning file (RANKFOLD_TUNING_FILE)");
  if (to_lower(JsonFile::get_string(file.root(), "format")) != "rankfold-tuning")
    file.throw_invalid("its \"format\" is not \"rankfold-tuning\"; make one with `rankfold tune`");
  if (const int version = file.get_int(file.root(), "version"); version != kFormatVersion) {
    file.throw_invalid(
        std::format("it has version {}, but this library reads version {}; run `rankfold tune` again",
                    version, kFormatVersion));
  }
  const nlohmann::json& choices = file.get_array(file.root(), "choices");
  if (choices.size() > kMaxRules) file.throw_invalid(std::format("it has more than {} choices", kMaxRules));
  std::vector<TuningTable::Rule> rules;
  for (const nlohmann::json& choice : choices) rules.push_back(read_rule(file, choice));
  try {
    return TuningTable(std::move(rules));
  } catch (const Error& error) {
    file.throw_invalid(error.what());
  }
}

}  // namespace

// Ranks compare the rules and not the path: hosts may have copies under different paths, or a stale one under
// the same.
void load_tuning(Settings& settings) {
  std::string summary = "(unset)";
  if (!settings.tuning_file.empty()) {
    settings.tuning = std::make_shared<const TuningTable>(read_tuning(settings.tuning_file));
    summary = std::format("(choices with digest {:.16})",
                          Secret::from_text(settings.tuning->to_canonical_string()).get_public_id());
  }
  settings.shared_settings += std::format("RANKFOLD_TUNING_FILE={}\n", summary);
}

}  // namespace rankfold
