// Covers what Soft-RoCE can't emulate: InfiniBand, RoCE v1, and devices on separate rails.
#include "transport/verbs/ports.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>

#include "util/error.h"

namespace rankfold::verbs {
namespace {

using testing::ElementsAre;

PortFilter make_filter(const char* setting) {
  const std::array<const char*, 2> items{setting, nullptr};
  const rankfold_config config{sizeof config, RANKFOLD_DIALECT_NATIVE, nullptr, items.data()};
  return PortFilter(Settings::load(&config));
}

Gid make_gid(const char* address, uint8_t index = 0, bool is_roce_v2 = true) {
  Gid result{{}, index, is_roce_v2};
  inet_pton(AF_INET6, address, result.bytes.data());
  return result;
}

TEST(VerbsPorts, DeviceListUsesNcclSyntax) {
  const auto get_allowed_ports = [](const std::string& list) {
    const PortFilter filter = make_filter(("RANKFOLD_RDMA_HCA=" + list).c_str());
    std::string marks;
    for (const auto& [device_name, port] :
         {std::pair("mlx5_1", 1), {"mlx5_1", 2}, {"mlx5_10", 1}, {"rxe0", 1}})
      marks += filter.is_allowed(device_name, port) ? 'y' : '-';
    return marks;
  };
  EXPECT_EQ(get_allowed_ports(""), "yyyy");
  EXPECT_EQ(get_allowed_ports("mlx5_1"), "yyy-");
  EXPECT_EQ(get_allowed_ports("=mlx5_1"), "yy--");
  EXPECT_EQ(get_allowed_ports("=MLX5_1:2 \xef\xbc\x8c rxe0,"), "-y-y");
  EXPECT_EQ(get_allowed_ports("^mlx5"), "---y");
  EXPECT_EQ(get_allowed_ports("^=mlx5_1:1"), "-yyy");
  EXPECT_EQ(get_allowed_ports("=mlx5_1::3:0"), "yy--");
  EXPECT_THROW(get_allowed_ports("mlx5_1:one"), Error);
}

TEST(VerbsPorts, SelectsTheFirstMatchingRoutableRoceV2Gid) {
  const std::array table{make_gid("fe80::1", 0, false),   make_gid("fe80::1", 1),
                         make_gid("fd00::1", 2),          make_gid("::ffff:10.0.0.1", 4, false),
                         make_gid("::ffff:10.0.0.1", 5),  make_gid("::ffff:10.1.128.1", 6, false),
                         make_gid("::ffff:10.1.128.1", 7)};
  const auto get_selected_index = [&](const char* setting) {
    const std::optional<Gid> selected = make_filter(setting).select_gid(table, false);
    return selected ? selected->index : -1;
  };
  EXPECT_EQ(get_selected_index(nullptr), 5);
  EXPECT_EQ(get_selected_index("RANKFOLD_RDMA_ADDR_FAMILY=af_inet6"), 2);
  EXPECT_EQ(get_selected_index("RANKFOLD_RDMA_ADDR_RANGE=10.1.128.0/17"), 7);
  EXPECT_EQ(get_selected_index("RANKFOLD_RDMA_ADDR_RANGE=10.1.0.0/17"), -1);
  EXPECT_EQ(get_selected_index("RANKFOLD_RDMA_GID_INDEX=4"), 4);
  EXPECT_EQ(get_selected_index("RANKFOLD_RDMA_GID_INDEX=3"), -1);
  EXPECT_THROW(get_selected_index("RANKFOLD_RDMA_ADDR_RANGE=10.1.0.0"), Error);
  EXPECT_THROW(get_selected_index("RANKFOLD_RDMA_ADDR_RANGE=10.1.0.0/33"), Error);
}

TEST(VerbsPorts, InfinibandUsesTheSecondGidOnlyBehindARouter) {
  const PortFilter roce_filter = make_filter("RANKFOLD_RDMA_GID_INDEX=3");
  const auto get_selected_index = [&](const char* second) {
    return roce_filter.select_gid(std::array{make_gid("fe80::1", 0), make_gid(second, 1)}, true)
        .value()
        .index;
  };
  EXPECT_EQ(get_selected_index("fe80::2"), 0);
  EXPECT_EQ(get_selected_index("fec0:0:42:1::1"), 1);
}

TEST(VerbsPorts, DevicesPairWithinTheirRails) {
  const auto make_endpoints = [](std::initializer_list<const char*> addresses) {
    std::vector<Endpoint> endpoints;
    for (const char* address : addresses)
      endpoints.push_back({.device_name = "mlx5_0", .gid = make_gid(address)});
    return endpoints;
  };
  const auto local = make_endpoints({"::ffff:10.0.1.1", "::ffff:10.0.2.1"});
  EXPECT_THAT(find_routes(local, make_endpoints({"::ffff:10.0.2.2", "::ffff:10.0.1.2"})),
              ElementsAre(Route{0, 1}, Route{1, 0}));
  EXPECT_THAT(find_routes(local, make_endpoints({"::ffff:10.0.7.2", "::ffff:10.0.2.2"})),
              ElementsAre(Route{1, 1}));
  EXPECT_THAT(find_routes(local, make_endpoints({"::ffff:10.0.7.2", "::ffff:10.0.8.2"})),
              ElementsAre(Route{0, 0}, Route{1, 1}));
  EXPECT_THAT(find_routes(local, make_endpoints({"fd00::2"})), ElementsAre());
}

}  // namespace
}  // namespace rankfold::verbs
