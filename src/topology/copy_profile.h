// The processor-dependent choices and thresholds of the rendezvous path.
#pragma once

#include <cstddef>

#include "config/settings.h"
#include "core/types.h"

namespace rankfold {

// A profile affects speed only. Each one is correct on any processor, and the ranks of a communicator may use
// different ones, because the sender selects the protocol and writes it into the fragment header.
struct CopyProfile {
  // `rep movsb` takes ownership of a cache line without fetching it. That is several times faster than vector
  // stores into lines that another core holds and, unlike non-temporal stores, leaves the data in a cache.
  bool uses_rep_movsb = false;
  // Memory is slow enough that CMA's one copy in the kernel beats staging's two copies.
  bool prefers_cma = false;
  // Non-temporal targets that a reduction writes in one pass. With more, they are copied from a cached
  // result.
  size_t max_non_temporal_targets = 2;
  // A smaller fragment goes to a peer under another last-level cache with temporal stores.
  size_t min_non_temporal_bytes = 4 * kKiB;
  // The output uses non-temporal stores once a call fills the last-level cache, or this much of it: the ranks
  // get only part of a larger cache.
  size_t max_usable_cache_bytes = 32 * kMiB;

  // In an exchange, staging through swapped slots beats zero-copy, with its extra round trip, up to these
  // sizes. The second applies to a whole vector: its owner reads it too, and would have to fetch it back.
  size_t max_staged_chunk_bytes = 24 * kKiB;
  size_t max_staged_vector_bytes = 24 * kKiB;
  // Up to this size, an exchange finds its swapped slots still in this core's cache.
  size_t max_cached_exchange_bytes = 256 * kKiB;
  // A zero-copy write has to wait for the CTS, so a smaller message from outside the heap is staged at once.
  size_t min_private_write_bytes = 512 * kKiB;

  // A one-way message is split so that the receiver copies one fragment while the sender copies the next.
  size_t fragments_per_message = 4;
  size_t min_fragment_bytes = 16 * kKiB;
  // For a message that wraps around the slots: small enough that all slots stay in the receiver's private
  // cache. Evicted slots are written at the speed of memory, and take many rotations to return.
  size_t long_message_fragment_bytes = 32 * kKiB;
  // Up to this size the local copy follows the send, as its source is then still in the cache.
  size_t max_deferred_copy_bytes = 256 * kKiB;
};

// CopyProfileKind::automatic selects the profile for this processor.
const CopyProfile& get_copy_profile(CopyProfileKind kind);

}  // namespace rankfold
