// Tagged sends and receives.
#include <algorithm>
#include <array>
#include <cmath>

#include "api/job.h"

namespace {

using Transfer = std::unique_ptr<rankfold_transfer, decltype(&rankfold_transfer_destroy)>;

Transfer start_tagged_send(const Comm& comm, const std::vector<uint32_t>& data, int peer, int64_t tag) {
  rankfold_transfer* transfer = nullptr;
  check(rankfold_send_tagged(data.data(), data.size(), RANKFOLD_UINT32, peer, tag, comm.get(), &transfer));
  return {transfer, rankfold_transfer_destroy};
}

Transfer start_tagged_recv(const Comm& comm, std::vector<uint32_t>& data, int peer, int64_t tag) {
  rankfold_transfer* transfer = nullptr;
  check(rankfold_recv_tagged(data.data(), data.size(), RANKFOLD_UINT32, peer, tag, comm.get(), &transfer));
  return {transfer, rankfold_transfer_destroy};
}

int wait_for_transfer(const Transfer& transfer) {
  int peer = -1;
  check(rankfold_transfer_wait(transfer.get(), INFINITY, &peer));
  return peer;
}

TEST(TaggedTransfers, SeveralThreadsSendAndReceiveFromAnyRank) {
  for (const Job& job : {Job{3}, make_multi_host_job({0, 1, 0})}) {
    job.run([](Comm& comm) {
      run_ranks(3, RankMode::threads, [&](int tag) {
        const size_t count = std::array{3, 5000, 200'000}[tag];
        for (int round = 0; round < 4; ++round) {
          const auto sent = make_sequence(count, 1 + tag + 10 * comm.rank());
          std::vector<Transfer> sends;
          sends.reserve(comm.size());
          for (int peer = 0; peer < comm.size(); ++peer)
            sends.push_back(start_tagged_send(comm, sent, peer, 3 * round + tag));
          std::vector<uint32_t> received(count);
          int sender_mask = 0;
          for (int message = 0; message < comm.size(); ++message) {
            const int sender =
                wait_for_transfer(start_tagged_recv(comm, received, RANKFOLD_ANY_RANK, 3 * round + tag));
            EXPECT_TRUE(received == make_sequence(count, 1 + tag + 10 * sender));
            sender_mask |= 1 << sender;
          }
          EXPECT_EQ(sender_mask, 7);
          for (const Transfer& transfer : sends) wait_for_transfer(transfer);
        }
      });
      comm.barrier();
    });
  }
}

TEST(TaggedTransfers, ReceiveTimesOutOnlyDuringAWaitAndFailsOnDestroy) {
  Job{2}.run([](Comm& world) {
    Comm comm = world.split(0);
    check(rankfold_comm_set_timeout(comm.get(), 0.2));
    std::vector<uint32_t> never_sent(1);
    const Transfer pending_recv = start_tagged_recv(comm, never_sent, 1 - comm.rank(), 7);
    std::this_thread::sleep_for(600ms);
    EXPECT_EQ(rankfold_transfer_wait(pending_recv.get(), 0, nullptr), RANKFOLD_BUSY);
    world.barrier();
    EXPECT_THAT(format_result([&] { wait_for_transfer(pending_recv); }),
                AllOf(HasSubstr("has not started the transfer"), HasSubstr("the tag is 7")));
    world.barrier();

    const Transfer recv_on_destroyed_comm =
        start_tagged_recv(world.split(0), never_sent, RANKFOLD_ANY_RANK, 0);
    EXPECT_THAT(format_result([&] { wait_for_transfer(recv_on_destroyed_comm); }), HasSubstr("destroyed"));
  });
}

}  // namespace
