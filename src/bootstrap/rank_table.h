#pragma once

#include "bootstrap/unique_id.h"

namespace rankfold {

// An HCCL rank table, version 1.0 or 1.2.
// The rendezvous is at the host_ip (or else server_id) of rank 0's server, on the base port or 60000.
struct RankTable {
  UniqueId unique_id;
  int size;

  static RankTable read(const std::string& path, const Settings& settings);
};

}  // namespace rankfold
