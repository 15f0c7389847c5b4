#pragma once

#include <c10/core/Allocator.h>

namespace rankfold::pytorch {

// Allocates from the shared heap. Caches freed blocks, because FSDP requests the same sizes in every step.
c10::Allocator& get_heap_allocator();

}  // namespace rankfold::pytorch
