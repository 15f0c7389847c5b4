#include "trace/trace_file.h"

#include <fcntl.h>
#include <sys/resource.h>

#include <cstring>
#include <format>

#include "util/error.h"
#include "util/log.h"

namespace rankfold {
namespace {

constexpr size_t kMaxFileBytes = 64 * kMiB;
constexpr size_t kGrowthBytes = 256 * kKiB;
constexpr std::string_view kLastLine = "[\"full\"]\n";

}  // namespace

TraceFile::TraceFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code ignored;  // open() reports the error.
  std::filesystem::create_directories(path_.parent_path(), ignored);
  unlink(path_.c_str());  // Truncating it would cause SIGBUS in a process that still writes there.
  file_ = UniqueFd(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file_ || !reserve_bytes(0)) throw_system_error("write a trace to " + path_.string());
  mapping_ = Mapping(file_, 0, kMaxFileBytes);
}

TraceFile::~TraceFile() { std::ignore = ftruncate(file_.get(), static_cast<off_t>(used_bytes_)); }

// Blocks are allocated before they are written, as a full disk would otherwise cause SIGBUS.
bool TraceFile::reserve_bytes(size_t bytes) {
  const size_t required_bytes = used_bytes_ + bytes + kLastLine.size();
  if (required_bytes <= allocated_bytes_) return true;
  const size_t new_size = round_up(required_bytes, kGrowthBytes);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  errno = new_size > std::min<size_t>(kMaxFileBytes, limit.rlim_cur)
              ? EFBIG
              : posix_fallocate(file_.get(), static_cast<off_t>(allocated_bytes_),
                                static_cast<off_t>(new_size - allocated_bytes_));
  if (errno != 0) return false;
  allocated_bytes_ = new_size;
  return true;
}

void TraceFile::write(std::string_view line) {
  std::memcpy(mapping_.data() + used_bytes_, line.data(), line.size());
  used_bytes_ += line.size();
}

void TraceFile::append(std::string_view line) {
  if (is_full_) return;
  if (reserve_bytes(line.size())) return write(line);
  const std::string reason = std::generic_category().message(errno);
  is_full_ = true;
  write(kLastLine);
  log_warning(std::format("the trace {} ends after {} bytes ({}); trace a shorter run", path_.string(),
                          used_bytes_, reason));
}

}  // namespace rankfold
