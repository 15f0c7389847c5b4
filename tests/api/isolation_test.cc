// Rankfold selects a network interface by itself, so no test may run where one leads out of the host.
#include <gtest/gtest.h>
#include <ifaddrs.h>
#include <net/if.h>

namespace {

class LoopbackOnlyEnvironment : public testing::Environment {
  void SetUp() override {
    ifaddrs* list = nullptr;
    ASSERT_EQ(getifaddrs(&list), 0);
    bool has_external_interface = false;
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next)
      has_external_interface |= (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    freeifaddrs(list);
    ASSERT_FALSE(has_external_interface) << "run this program through scripts/isolated.sh";
  }
};

const testing::Environment* const kLoopbackOnly =
    testing::AddGlobalTestEnvironment(new LoopbackOnlyEnvironment);

}  // namespace
