/* GPU buffers. No CUDA header or library is needed, because the driver is loaded at run time.
 * See docs/guides/gpu.md. */
#ifndef RANKFOLD_CUDA_H_
#define RANKFOLD_CUDA_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include "rankfold/rankfold.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns 0 without a driver, or if Rankfold was built without nvcc. It initializes the driver, so fork
 * before calling it. */
RANKFOLD_API int rankfold_cuda_device_count(void);
/* Returns the device of this thread's CUDA context, or 0 if it has none. */
RANKFOLD_API int rankfold_cuda_current_device(void);

/* Creates a stream whose calls accept GPU buffers as well as host buffers. Each call waits for the work on
 * `cuda_stream`, a cudaStream_t, and is complete when it returns or its outermost group ends. If one rank
 * makes a call on such a stream, all ranks must. */
RANKFOLD_API rankfold_status rankfold_stream_create_cuda(rankfold_stream** stream, void* cuda_stream);

/* Allocation and copies for programs that do not link CUDA. Buffers from cudaMalloc also work. */
RANKFOLD_API rankfold_status rankfold_cuda_malloc(void** memory, size_t bytes, int device);
RANKFOLD_API rankfold_status rankfold_cuda_free(void* memory);
/* Copies in any direction, after the work on `cuda_stream`. Returns when the copy is complete. */
RANKFOLD_API rankfold_status rankfold_cuda_copy(void* destination, const void* source, size_t bytes,
                                                void* cuda_stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* RANKFOLD_CUDA_H_ */
