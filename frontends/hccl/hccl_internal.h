#pragma once

#include <hccl/hccl.h>

#include "acl_internal.h"

namespace rankfold::hccl {

HcclResult to_hccl_result(rankfold_status status);
HcclResult translate_current_exception();

template <class Body>
HcclResult translate_errors(Body body) {
  try {
    body();
    return HCCL_SUCCESS;
  } catch (const std::exception&) {
    return translate_current_exception();
  }
}

inline rankfold_comm* get_comm(HcclComm comm) {
  return static_cast<rankfold_comm*>(acl::require_non_null(comm, "comm"));
}

}  // namespace rankfold::hccl
