#include "bootstrap/shared_secret.h"

#include <pwd.h>
#include <sys/stat.h>

#include <filesystem>
#include <format>
#include <fstream>

#include "util/error.h"
#include "util/hex.h"
#include "util/unique_fd.h"

namespace rankfold {
namespace {

std::filesystem::path get_home_directory() {
  if (const std::string_view home = get_env("HOME"); !home.empty()) return home;
  const passwd* user = getpwuid(geteuid());
  return user != nullptr ? user->pw_dir : "/";
}

// Ranks may race here. Each writes a complete temporary file, and the first link() wins.
void create_secret_file(const std::filesystem::path& path) {
  mkdir(path.parent_path().c_str(), 0700);
  std::string temporary_path = path.string() + ".XXXXXX";
  const UniqueFd file(mkstemp(temporary_path.data()));
  const std::string text = to_hex(Secret::generate_random_bytes()) + "\n";
  const bool is_created =
      file && write(file.get(), text.data(), text.size()) == static_cast<ssize_t>(text.size()) &&
      fsync(file.get()) == 0 && (link(temporary_path.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  unlink(temporary_path.c_str());
  errno = error;
  if (!is_created)
    throw_system_error(std::format("create {} (or set RANKFOLD_SECRET instead)", path.string()));
}

}  // namespace

Secret load_shared_secret(const Settings& settings) {
  if (!settings.secret.empty()) return Secret::from_text(settings.secret);
  const std::filesystem::path path = get_home_directory() / ".rankfold" / "secret";
  if (access(path.c_str(), F_OK) != 0) create_secret_file(path);
  std::string text;
  if (!(std::ifstream(path) >> text))
    throw_invalid_argument("{} is empty or can't be read; delete it, or set RANKFOLD_SECRET", path.string());
  return Secret::from_text(text);
}

}  // namespace rankfold
