#include "transport/shm/cache_locality_probe.h"

#include <gtest/gtest.h>

namespace rankfold::shm {
namespace {

constexpr std::chrono::nanoseconds kLocalLoadTime{20};
constexpr std::chrono::nanoseconds kRemoteLoadTime{110};

TEST(CacheLocalityProbe, TracksAMigratingPeerAndIgnoresOneOutlier) {
  CacheLocalityProbe probe;
  uint32_t probe_value = 0;
  for (const bool is_remote_cache : {false, true, false}) {
    for (int sample = 0; sample < 3; ++sample)
      probe.add_sample(++probe_value, is_remote_cache ? kRemoteLoadTime : kLocalLoadTime);
    EXPECT_EQ(probe.is_remote_cache(), is_remote_cache);
    probe.add_sample(++probe_value, is_remote_cache ? kLocalLoadTime : kRemoteLoadTime);
    EXPECT_EQ(probe.is_remote_cache(), is_remote_cache);
  }
}

TEST(CacheLocalityProbe, IgnoresSamplesOfAnUnchangedLine) {
  CacheLocalityProbe probe;
  for (int sample = 0; sample < 5; ++sample) probe.add_sample(0, kLocalLoadTime);
  EXPECT_TRUE(probe.is_remote_cache());
}

}  // namespace
}  // namespace rankfold::shm
