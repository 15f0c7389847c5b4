#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rankfold {

// Sets the default floating-point environment for a scope. Otherwise a rank that flushes subnormals would get
// different bits, and one that traps on overflow would be killed.
class StandardFloatMode {
 public:
  StandardFloatMode() : saved_(read_register()) {
    if (is_nonstandard()) write_register(kStandard);
  }
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;
  ~StandardFloatMode() {
    if (is_nonstandard()) write_register(saved_);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kStandard = 0x1f80;
  static constexpr uint64_t kStatusFlags = 0x3f;
  static uint64_t read_register() { return _mm_getcsr(); }
  static void write_register(uint64_t mode) { _mm_setcsr(static_cast<uint32_t>(mode)); }
#else
  static constexpr uint64_t kStandard = 0;
  static constexpr uint64_t kStatusFlags = 0;
  static uint64_t read_register() { return __builtin_aarch64_get_fpcr64(); }
  static void write_register(uint64_t mode) { __builtin_aarch64_set_fpcr64(mode); }
#endif
  bool is_nonstandard() const { return (saved_ & ~kStatusFlags) != kStandard; }

  uint64_t saved_;
};

}  // namespace rankfold
