#include "config/settings.h"

#include <gmock/gmock.h>

#include "environment.h"
#include "util/error.h"

namespace rankfold {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

Settings load_hccl(const char* item = nullptr) {
  const std::array<const char*, 2> items{item, nullptr};
  const rankfold_config config{sizeof config, RANKFOLD_DIALECT_HCCL, nullptr, items.data()};
  return Settings::load(&config);
}

TEST(Settings, ConfigOverridesNativeNameOverridesAlias) {
  EXPECT_EQ(load_hccl().buffer_megabytes, 200);
  const ScopedEnv alias("HCCL_BUFFSIZE", "10");
  EXPECT_EQ(load_hccl().buffer_megabytes, 10);
  EXPECT_EQ(Settings::load(nullptr).buffer_megabytes, 200) << "the native API ignores a vendor's aliases";
  const ScopedEnv native("RANKFOLD_BUFFSIZE", "20");
  EXPECT_EQ(load_hccl().buffer_megabytes, 20);
  EXPECT_EQ(load_hccl("RANKFOLD_BUFFSIZE=30").buffer_megabytes, 30);
}

TEST(Settings, IgnoreCaseAndSurroundingWhitespace) {
  const ScopedEnv mode("HCCL_OP_EXPANSION_MODE", " ai_cpu\r");
  const ScopedEnv strict("LCCL_DETERMINISTIC", "STRICT");
  const ScopedEnv timeout("HCCL_EXEC_TIMEOUT", "\t68 ");
  const ScopedEnv empty("HCCL_BUFFSIZE", "");
  const Settings settings = load_hccl();
  EXPECT_EQ(settings.expansion_mode, ExpansionMode::progress_thread);
  EXPECT_TRUE(settings.deterministic);
  EXPECT_EQ(settings.exec_timeout, 68);
  EXPECT_EQ(settings.buffer_megabytes, 200);
}

TEST(Settings, InvalidValueErrorNamesVariableValueAndRange) {
  for (const auto& [name, value, allowed] :
       std::vector<std::array<const char*, 3>>{{"HCCL_CONNECT_TIMEOUT", "5", "120 to 7200"},
                                               {"RANKFOLD_CONNECT_TIMEOUT", "0", "positive"},
                                               {"HCCL_BUFFSIZE", "200MB", "whole number"},
                                               {"HCCL_BUFFSIZE", "1.5", "whole number"},
                                               {"HCCL_EXEC_TIMEOUT", "nan", "number from 0"},
                                               {"HCCL_DETERMINISTIC", "maybe", "false, true, strict"}}) {
    const ScopedEnv variable(name, value);
    EXPECT_THAT([] { load_hccl(); },
                ThrowsMessage<Error>(AllOf(HasSubstr(name), HasSubstr(value), HasSubstr(allowed))));
  }
  EXPECT_THAT([] { load_hccl("RANKFOLD_BUFSIZE=1"); }, ThrowsMessage<Error>(HasSubstr("RANKFOLD_BUFSIZE")));
}

TEST(Settings, RejectBothIntraHostTransports) {
  const ScopedEnv pcie("HCCL_INTRA_PCIE_ENABLE", "1");
  const ScopedEnv roce("HCCL_INTRA_ROCE_ENABLE", "1");
  EXPECT_THAT([] { load_hccl(); }, ThrowsMessage<Error>(HasSubstr("both 1")));
}

}  // namespace
}  // namespace rankfold
