#include "transport/verbs/library.h"

#include <sys/resource.h>

namespace rankfold::verbs {

const DynamicLibrary& get_verbs_library() {
  static const DynamicLibrary library("libibverbs.so.1",
                                      "for RDMA, install libibverbs1 and ibverbs-providers");
  return library;
}

void check_verb(int error, std::string_view action) {
  if (error == 0) return;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (error == ENOMEM && limit.rlim_cur != RLIM_INFINITY) {
    throw_error(RANKFOLD_OUT_OF_MEMORY, "cannot {}: the locked-memory limit is {} KiB; raise `ulimit -l`",
                action, limit.rlim_cur >> 10);
  }
  errno = error;
  throw_system_error(action);
}

}  // namespace rankfold::verbs
