// libibverbs, loaded at run time. Posting and polling use the device's function table instead.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "util/dynamic_library.h"

namespace rankfold::verbs {

const DynamicLibrary& get_verbs_library();

#define VERB(name) get_verbs_library().find_symbol<decltype(name)>(#name)

struct VerbsDeleter {
  void operator()(ibv_device** list) const { VERB(ibv_free_device_list)(list); }
  void operator()(ibv_context* context) const { VERB(ibv_close_device)(context); }
  void operator()(ibv_pd* domain) const { VERB(ibv_dealloc_pd)(domain); }
  void operator()(ibv_mr* region) const { VERB(ibv_dereg_mr)(region); }
  void operator()(ibv_comp_channel* channel) const { VERB(ibv_destroy_comp_channel)(channel); }
  void operator()(ibv_cq* queue) const { VERB(ibv_destroy_cq)(queue); }
  void operator()(ibv_qp* pair) const { VERB(ibv_destroy_qp)(pair); }
};

template <class T>
using VerbsPtr = std::unique_ptr<T, VerbsDeleter>;

// `error` is an errno, or 0. `action` completes "cannot ...".
void check_verb(int error, std::string_view action);

template <class T>
VerbsPtr<T> adopt_or_throw(T* object, std::string_view action) {
  if (object == nullptr) check_verb(errno != 0 ? errno : EINVAL, action);
  return VerbsPtr<T>(object);
}

}  // namespace rankfold::verbs
