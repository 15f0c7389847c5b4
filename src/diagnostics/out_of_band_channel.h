#pragma once

#include "bootstrap/launchers/launcher.h"

namespace rankfold {

// Exchanges messages among a job's ranks without a communicator. It uses the launcher's key-value store, a
// rendezvous server on rank 0 or, if the job has neither, the shared memory of its single host.
class OutOfBandChannel {
 public:
  static constexpr size_t kMaxMessageBytes = size_t{16} << 20;

  virtual ~OutOfBandChannel() = default;

  // All ranks call it with the same `writer_count`. Ranks [0, writer_count) contribute `message`. Returns
  // their messages by rank if `is_reader`, and none otherwise.
  virtual std::vector<std::string> exchange(const std::string& message, int writer_count, bool is_reader,
                                            Clock::time_point deadline) = 0;
  // Returns the same secret on all ranks.
  virtual Secret share_secret(Clock::time_point deadline) = 0;
  virtual void finish() {}
};

std::unique_ptr<OutOfBandChannel> make_out_of_band_channel(Launch launch, const Settings& settings);

}  // namespace rankfold
