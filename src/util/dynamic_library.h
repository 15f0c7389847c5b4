#pragma once

#include <dlfcn.h>

#include "util/error.h"

namespace rankfold {

// An optional library that is loaded at run time, and never unloaded.
class DynamicLibrary {
 public:
  // `advice` is appended to the error message if `file` or one of its symbols is missing.
  DynamicLibrary(const char* file, const char* advice, int flags = 0)
      : handle_(dlopen(file, RTLD_NOW | flags)), file_(file), advice_(advice) {}

  template <class Function>
  Function* find_symbol(const char* name) const {
    if (handle_ == nullptr) throw_error(RANKFOLD_SYSTEM_ERROR, "{} can't be loaded; {}", file_, advice_);
    void* const function = dlsym(handle_, name);
    if (function == nullptr) throw_error(RANKFOLD_SYSTEM_ERROR, "{} lacks {}; {}", file_, name, advice_);
    return reinterpret_cast<Function*>(function);
  }

 private:
  void* handle_;
  const char* file_;
  const char* advice_;
};

}  // namespace rankfold
