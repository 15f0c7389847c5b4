#pragma once

#include <list>

#include "bootstrap/control_endpoint.h"
#include "diagnostics/out_of_band_channel.h"
#include "rankfold/diagnosis.h"

namespace rankfold {

// Implements rankfold_survey; see rankfold/diagnosis.h.
class DiagnosticSession {
 public:
  DiagnosticSession(double timeout_seconds, const rankfold_config* config);
  DiagnosticSession(const DiagnosticSession&) = delete;
  DiagnosticSession& operator=(const DiagnosticSession&) = delete;
  ~DiagnosticSession() { stop_listening(); }

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Returns every rank's `message` on rank 0, and none on the others.
  std::vector<std::string> gather(const std::string& message) { return exchange(message, size_, rank_ == 0); }
  std::string broadcast(const std::string& message) { return exchange(message, 1, true).at(0); }
  // Starts serving probes. Returns an error message if this rank cannot, or else "".
  std::string start_listening();
  Json probe_rank(int rank, rankfold_probe kind) const;
  rankfold_unique_id create_unique_id(bool is_single_host);
  void finish();

 private:
  struct ProbeServer {
    UniqueFd socket;
    std::atomic<bool> has_exited{false};
    std::optional<BackgroundThread> thread{};
  };
  std::vector<std::string> exchange(const std::string& message, int writer_count, bool is_reader);
  Clock::time_point make_next_deadline();
  void start_probe_server(net::AcceptedConnection& connection);
  void stop_listening();

  Settings settings_;
  int rank_ = 0;
  int size_ = 1;
  double timeout_seconds_;
  bool is_synchronized_ = true;  // False after a failed exchange, when finish() could block.
  std::unique_ptr<OutOfBandChannel> channel_;
  std::vector<bool> is_listening_;        // By rank.
  std::list<ProbeServer> probe_servers_;  // While endpoint_ exists, only its thread uses this.
  std::optional<ControlEndpoint> endpoint_;
};

}  // namespace rankfold
