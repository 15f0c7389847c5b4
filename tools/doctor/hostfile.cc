// MPICH and Intel MPI read `host:8`, and Open MPI reads `host slots=8`.

#include <algorithm>
#include <format>
#include <map>
#include <memory>
#include <regex>
#include <sstream>

#include "doctor/host_checks.h"
#include "files.h"

namespace rankfold::tools::doctor {
namespace {

constexpr size_t kMaxFileMebibytes = 4;
constexpr size_t kMaxLineBytes = 1024;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

enum class Syntax { either, mpich, open_mpi };

struct HostfileEntry {
  size_t number;
  std::string text;
  std::string host;
  int slots = 1;
  Syntax syntax = Syntax::either;
};

// Returns nullopt if `text` is valid in neither syntax.
std::optional<HostfileEntry> parse_line(size_t number, const std::string& text) {
  static const std::regex entry(
      R"(([\w.@%-]+|\[[\da-f:]+\]|[\da-f]*:[\da-f]*:[\da-f:]*)(?::(\d{1,5}))?((?:\s+[\w-]+\s*=\s*\S+)*))",
      std::regex::icase);
  static const std::regex slots(R"(\s(?:slots|count|cpu)\s*=\s*(\S+))", std::regex::icase);
  static const std::regex open_mpi_option(R"(\s(?:(?:max[-_])?slots|count|cpu)\s*=)", std::regex::icase);
  static const std::regex integer(R"(\d{1,5})");
  std::smatch parts;
  if (text.size() > kMaxLineBytes || !std::regex_match(text, parts, entry)) return std::nullopt;
  HostfileEntry line{number, text, parts[1]};
  std::ranges::transform(line.host, line.host.begin(),
                         [](unsigned char character) { return std::tolower(character); });
  const std::string options = parts[3];
  if (std::regex_search(options, open_mpi_option)) line.syntax = Syntax::open_mpi;
  if (parts[2].matched) {
    if (line.syntax == Syntax::open_mpi) return std::nullopt;
    line.syntax = Syntax::mpich;
    line.slots = std::stoi(parts[2]);
  } else if (std::smatch count; std::regex_search(options, count, slots)) {
    if (!std::regex_match(count[1].str(), integer)) return std::nullopt;
    line.slots = std::stoi(count[1]);
  }
  return line.slots > 0 ? std::optional(line) : std::nullopt;
}

// Removes a leading byte order mark from `content`, and converts CRLF and CR to LF.
std::string normalize_line_ends(std::string_view content) {
  if (content.starts_with(kByteOrderMark)) content.remove_prefix(kByteOrderMark.size());
  std::string text;
  char previous = '\0';
  for (const char character : content) {
    if (character != '\n' || previous != '\r') text += character == '\r' ? '\n' : character;
    previous = character;
  }
  return text;
}

std::vector<HostfileEntry> parse_hostfile(const std::string& content) {
  std::vector<HostfileEntry> entries;
  std::istringstream file(content);
  size_t number = 0;
  for (std::string text; std::getline(file, text);) {
    ++number;
    text.resize(std::min(text.find('#'), text.size()));
    text.erase(text.find_last_not_of(" \t") + 1).erase(0, text.find_first_not_of(" \t"));
    if (text.empty()) continue;
    const std::optional<HostfileEntry> line = parse_line(number, text);
    if (!line) {
      throw std::runtime_error(
          std::format("line {} is \"{}\"; write host:8 for MPICH, or host slots=8 for Open MPI", number,
                      text.substr(0, 80)));
    }
    entries.push_back(*line);
  }
  if (entries.empty()) throw std::runtime_error("the file lists no host");
  return entries;
}

std::string get_mpirun_version(const std::string& mpirun) {
  const std::string command =
      std::format("timeout 10 {} --version 2>&1 </dev/null", quote_shell_word(mpirun));
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
  std::string text(4096, '\0');
  text.resize(output ? std::fread(text.data(), 1, text.size(), output.get()) : 0);
  return text;
}

void check_syntax(const std::vector<HostfileEntry>& entries, const std::string& file,
                  const std::string& mpirun, Check& check) {
  const std::string version = get_mpirun_version(mpirun);
  const auto version_contains = [&](const char* word) { return version.contains(word); };
  const std::string version_evidence = std::format("`{} --version` says \"{}\"", quote_shell_word(mpirun),
                                                   version.substr(0, version.find('\n')));
  const bool is_open_mpi =
      version_contains("Open MPI") || version_contains("OpenRTE") || version_contains("open-mpi");
  if (!is_open_mpi && !version_contains("HYDRA") && !version_contains("Intel"))
    return check.add(Severity::warning, "there is no known mpirun to read the hostfile", version_evidence,
                     "sudo apt-get install mpich");
  const auto mismatched = std::ranges::find_if(entries, [&](const HostfileEntry& line) {
    return line.syntax == (is_open_mpi ? Syntax::mpich : Syntax::open_mpi);
  });
  if (mismatched == entries.end()) return;
  check.add(
      Severity::fault,
      is_open_mpi ? "the hostfile has MPICH's syntax, but mpirun is Open MPI's"
                  : "the hostfile has Open MPI's syntax, but mpirun is MPICH's",
      std::format("line {} of {} is \"{}\", and {}", mismatched->number, file, mismatched->text,
                  version_evidence),
      std::format("sed -E -i {} -- {}",
                  is_open_mpi ? R"('s/^(\s*[^#:[:space:]]+):([0-9]+)/\1 slots=\2/')"
                              : R"('s/\s+max[-_]slots\s*=\s*[0-9]+//I; s/\s+(slots|count|cpu)\s*=\s*/:/I')",
                  quote_shell_word(file)));
}

}  // namespace

Slots check_hostfile(const Path& file, const std::string& mpirun, Findings& findings) {
  Check check(findings, "hostfile");
  std::string content;
  std::vector<HostfileEntry> entries;
  try {
    content = read_file(file, kMaxFileMebibytes);
    if (content.contains('\0')) throw std::runtime_error("the file contains NUL bytes; save it as UTF-8");
    entries = parse_hostfile(normalize_line_ends(content));
  } catch (const std::runtime_error& error) {
    check.add(Severity::fault, "the hostfile can't be read",
              std::format("{}: {}", file.string(), error.what()));
    return {};
  }
  check_syntax(entries, file, mpirun, check);
  Slots slots;
  std::map<std::string, int> by_host;
  for (const HostfileEntry& line : entries) {
    slots.total = std::min(slots.total + line.slots, kMaxRanks);
    by_host[line.host] = std::min(by_host[line.host] + line.slots, kMaxRanks);
    slots.max_per_host = std::max(slots.max_per_host, by_host[line.host]);
  }
  check.pass_if_no_findings("mpirun understands the hostfile",
                            std::format("it has {} on {}", format_count(slots.total, "slot"),
                                        format_count(by_host.size(), "host")));
  if (content.starts_with(kByteOrderMark) || content.contains('\r')) {
    Check(findings, "hostfile_encoding")
        .add(Severity::warning,
             "mpirun may parse the hostfile's non-printing characters as part of a host name",
             file.string() + " has carriage returns or a byte order mark",
             R"(LC_ALL=C sed -i '1s/^\xef\xbb\xbf//; s/\r$//; s/\r/\n/g' -- )" +
                 quote_shell_word(file.string()));
  }
  return slots;
}

}  // namespace rankfold::tools::doctor
