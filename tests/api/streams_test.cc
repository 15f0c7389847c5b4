// Streams, events, groups and point-to-point calls.
#include <algorithm>
#include <array>
#include <future>

#include "api/job.h"

namespace {

using rankfold::grouped;
using rankfold::OwnedStream;

using Event = std::unique_ptr<rankfold_event, rankfold_status (*)(rankfold_event*)>;

Event make_event() {
  rankfold_event* event = nullptr;
  check(rankfold_event_create(&event));
  return {event, rankfold_event_destroy};
}

void enqueue_callback(const OwnedStream& stream, std::function<void()>& callback) {
  check(rankfold_stream_call(
      stream.get(),
      [](rankfold_status, void* argument) { (*static_cast<std::function<void()>*>(argument))(); },
      &callback));
}

TEST(PointToPoint, MessagesMatchInOrderIndependentlyOfCollectives) {
  Job{2, RankMode::processes}.run([](Comm& comm) {
    const OwnedStream stream;
    std::vector<HeapVector<uint32_t>> messages;
    for (const size_t count : {0, 1, 500, 3000, 1'000'001, 7}) {
      messages.push_back(make_sequence<HeapVector<uint32_t>>(count, comm.rank() == 0 ? count : 0));
    }
    if (comm.rank() == 0) {
      for (const auto& message : messages) comm.send(message, 1, stream.get());
    }
    verify_all_reduce(comm, 100);
    for (auto& message : messages) {
      if (comm.rank() == 1) comm.recv(message, 0);
      EXPECT_TRUE(message == make_sequence<HeapVector<uint32_t>>(message.size(), message.size()));
    }
    stream.synchronize();
  });
}

// Rank 0 blocks in its first call with the others queued, so it preposts the sends of those that do not
// depend on earlier work.
TEST(Streams, QueuedCallsSeeTheWritesOfEarlierCallsAndCallbacks) {
  Job{3}.run([](Comm& comm) {
    const OwnedStream stream;
    for (const size_t count : {3, 100, 3, 100}) {
      std::vector<std::vector<uint32_t>> independent_buffers;
      for (size_t call = 1; call <= 20; ++call)
        independent_buffers.push_back(make_sequence(count + call % 2, call * (comm.rank() + 1)));
      auto chained = make_sequence(count, comm.rank() + 1);
      auto rewritten = make_sequence(count, 0);
      std::function<void()> rewrite = [&] {
        std::ranges::copy(make_sequence(count, comm.rank() + 1), rewritten.begin());
      };
      if (comm.rank() != 0) std::this_thread::sleep_for(20ms);
      for (auto& values : independent_buffers) comm.all_reduce(values, values, RANKFOLD_SUM, stream.get());
      for (int call = 0; call < 3; ++call) comm.all_reduce(chained, chained, RANKFOLD_SUM, stream.get());
      enqueue_callback(stream, rewrite);
      comm.all_reduce(rewritten, rewritten, RANKFOLD_SUM, stream.get());
      stream.synchronize();
      for (size_t call = 1; call <= 20; ++call)
        EXPECT_EQ(independent_buffers[call - 1], make_sequence(count + call % 2, 6 * call));
      EXPECT_EQ(chained, make_sequence(count, 6 * 3 * 3));
      EXPECT_EQ(rewritten, make_sequence(count, 6));
    }
  });
}

TEST(Groups, ExchangeWithAllRanksIncludingSelfDoesNotDeadlock) {
  constexpr size_t kCount = 400'001;
  Job{3}.run([](Comm& comm) {
    const OwnedStream owned_stream;
    for (rankfold_stream* stream : {owned_stream.get(), static_cast<rankfold_stream*>(nullptr)}) {
      const auto sent = make_sequence(kCount, comm.rank() + 1);
      auto sum = make_sequence(9, comm.rank() + 1);
      std::vector<std::vector<uint32_t>> received(comm.size(), std::vector<uint32_t>(kCount));
      grouped([&] {
        for (int peer = 0; peer < comm.size(); ++peer) comm.recv(received[peer], peer, stream);
        grouped([&] { comm.all_reduce(sum, sum, RANKFOLD_SUM, stream); });
        for (int peer = 0; peer < comm.size(); ++peer) comm.send(sent, peer, stream);
      });
      owned_stream.synchronize();
      EXPECT_EQ(sum, make_sequence(9, 6));
      for (int peer = 0; peer < comm.size(); ++peer)
        EXPECT_TRUE(received[peer] == make_sequence(kCount, peer + 1));
    }
  });
}

TEST(Groups, InvalidCallDiscardsTheWholeGroup) {
  Job{2}.run([](Comm& comm) {
    auto values = make_sequence(4, comm.rank() + 1);
    EXPECT_THAT(format_result([&] {
                  grouped([&] {
                    comm.all_reduce(values, values);
                    comm.send(values, 7);
                  });
                }),
                HasSubstr("peer=7 is out of range"));
    EXPECT_EQ(values, make_sequence(4, comm.rank() + 1));
    EXPECT_THAT(format_result(rankfold_group_end()), HasSubstr("no group start"));
    verify_all_reduce(comm, 4);
  });
}

// Only rank 0 makes the discarded calls. If one were launched or took a sequence number, it would block or
// cause a mismatch in the calls that follow.
TEST(Groups, AbortDiscardsEarlierAndLaterCallsAndTheCommunicatorStaysUsable) {
  for (const Job& job : {Job{2}, make_multi_host_job({0, 1})}) {
    job.run([](Comm& comm) {
      const OwnedStream owned_stream;
      for (rankfold_stream* stream : {owned_stream.get(), static_cast<rankfold_stream*>(nullptr)}) {
        auto values = make_sequence(4, 7);
        if (comm.rank() == 0) {
          check(rankfold_group_start());
          comm.all_reduce(values, values, RANKFOLD_SUM, stream);
          comm.send(values, 1, stream);
          EXPECT_EQ(format_result(rankfold_group_abort()), "ok");
          comm.recv(values, 1, stream);
          EXPECT_THAT(format_result(rankfold_group_end()),
                      AllOf(testing::StartsWith("aborted"), HasSubstr("rankfold_group_abort")));
          EXPECT_EQ(format_result(rankfold_stream_synchronize_for(owned_stream.get(), 0)), "ok");
          EXPECT_EQ(values, make_sequence(4, 7));
        }
        EXPECT_EQ(format_result(rankfold_comm_status(comm.get())), "ok");
        verify_all_reduce(comm, 9);
        const auto sent = make_sequence(4, comm.rank() + 1);
        grouped([&] {
          comm.send(sent, 1 - comm.rank());
          comm.recv(values, 1 - comm.rank());
        });
        EXPECT_EQ(values, make_sequence(4, 2 - comm.rank()));
      }
    });
  }
}

TEST(Groups, AbortInANestedGroupDiscardsTheOutermostGroup) {
  Job{1}.run([](Comm& comm) {
    const auto input = make_sequence(4, 1);
    auto output = make_sequence(4, 0);
    check(rankfold_group_start());
    comm.all_reduce(input, output);
    check(rankfold_group_start());
    comm.all_reduce(input, output);
    EXPECT_EQ(rankfold_group_abort(), RANKFOLD_OK);
    EXPECT_EQ(rankfold_group_abort(), RANKFOLD_OK);
    EXPECT_EQ(rankfold_group_end(), RANKFOLD_OK);
    comm.all_reduce(input, output);
    EXPECT_EQ(rankfold_group_end(), RANKFOLD_ABORTED);
    EXPECT_EQ(output, make_sequence(4, 0));
    grouped([&] { comm.all_reduce(input, output); });
    EXPECT_EQ(output, input);
  });
}

TEST(Groups, AbortWithoutAnOpenGroupOnThisThreadIsRejected) {
  Job{1}.run([](Comm& comm) {
    const auto expect_rejection = [] {
      EXPECT_THAT(format_result(rankfold_group_abort()),
                  AllOf(testing::StartsWith("invalid argument"), HasSubstr("no open group")));
    };
    const auto input = make_sequence(4, 1);
    auto output = make_sequence(4, 0);
    expect_rejection();
    grouped([&] {
      comm.all_reduce(input, output);
      const std::jthread other_thread(expect_rejection);
    });
    EXPECT_EQ(output, input);
  });
}

TEST(Streams, OneThreadCanRunAllRanks) {
  constexpr int kSize = 4;
  std::array<Comm, kSize> comms;
  Job{kSize}.run([&](Comm& comm) { comms.at(comm.rank()) = std::move(comm); });
  const std::array<OwnedStream, kSize> streams;
  for (const size_t count : {3, 700'001}) {
    std::array<std::vector<uint32_t>, kSize> values;
    for (int rank = 0; rank < kSize; ++rank) {
      values[rank] = make_sequence(count, rank + 1);
      comms[rank].all_reduce(values[rank], values[rank], RANKFOLD_SUM, streams[rank].get());
    }
    for (const OwnedStream& stream : streams) stream.synchronize();
    grouped([&] {
      for (int rank = 0; rank < kSize; ++rank) comms[rank].all_reduce(values[rank], values[rank]);
    });
    for (const auto& result : values) EXPECT_TRUE(result == make_sequence(count, 40));
  }
}

TEST(Streams, ProgressThreadCompletesWorkWithoutSynchronize) {
  std::promise<void> queued;
  Job{2}.run([&](Comm& comm) {
    auto values = make_sequence(1'000'000, comm.rank() + 1);
    if (comm.rank() == 1) {
      queued.get_future().wait();
      return comm.all_reduce(values, values);
    }
    const OwnedStream stream;
    std::promise<void> done;
    std::function<void()> notify_done = [&] { done.set_value(); };
    comm.all_reduce(values, values, RANKFOLD_SUM, stream.get());
    enqueue_callback(stream, notify_done);
    EXPECT_THAT(format_result(rankfold_stream_synchronize_for(stream.get(), 0.02)), HasSubstr("busy"));
    EXPECT_THAT(format_result(rankfold_comm_destroy(comm.get())), HasSubstr("unfinished calls"));
    queued.set_value();
    ASSERT_EQ(done.get_future().wait_for(30s), std::future_status::ready);
    EXPECT_TRUE(values == make_sequence(1'000'000, 3));
    stream.synchronize();
  });
}

TEST(Streams, CallsOnOneCommunicatorKeepTheirOrderAcrossStreams) {
  Job{3}.run([](Comm& comm) {
    const std::array<OwnedStream, 2> streams;
    std::vector<std::vector<uint32_t>> values(200);
    for (size_t call = 0; call < values.size(); ++call)
      values[call] = make_sequence(1 + call * call, comm.rank() + 1);
    for (size_t call = 0; call < values.size(); ++call) {
      const size_t stream_choice = (call + comm.rank()) % 7;
      comm.all_reduce(values[call], values[call], RANKFOLD_SUM,
                      stream_choice == 0 ? nullptr : streams[stream_choice % 2].get());
    }
    for (const OwnedStream& stream : streams) stream.synchronize();
    for (const auto& result : values) EXPECT_TRUE(result == make_sequence(result.size(), 6));
  });
}

TEST(Streams, SeveralThreadsMaySubmitAndSynchronize) {
  const OwnedStream stream;
  run_ranks(4, RankMode::threads, [&](int) {
    int callback_count = 0;
    std::function<void()> increment = [&] { ++callback_count; };
    for (int round = 1; round <= 3000; ++round) {
      enqueue_callback(stream, increment);
      stream.synchronize();
      ASSERT_EQ(callback_count, round);
    }
  });
}

TEST(Events, WaitBlocksAStreamUntilTheRecordAndAgainAfterAReset) {
  const OwnedStream waiting_stream;
  const OwnedStream recording_stream;
  const Event event = make_event();
  std::atomic<int> callback_count = 0;
  std::function<void()> increment = [&] { ++callback_count; };
  for (int round = 0; round < 3; ++round) {
    check(rankfold_stream_wait(waiting_stream.get(), event.get()));
    check(rankfold_event_reset(event.get()));
    enqueue_callback(waiting_stream, increment);
    EXPECT_EQ(rankfold_stream_synchronize_for(waiting_stream.get(), 0.01), RANKFOLD_BUSY);
    EXPECT_EQ(callback_count, round);
    check(rankfold_event_record(event.get(), recording_stream.get()));
    waiting_stream.synchronize();
    EXPECT_EQ(callback_count, round + 1);
  }
}

TEST(Events, ElapsedTimeIsMeasuredInStreamOrder) {
  const OwnedStream stream;
  const OwnedStream signaling_stream;
  const std::array events{make_event(), make_event(), make_event()};
  std::function<void()> sleep_20_ms = [] { std::this_thread::sleep_for(20ms); };
  check(rankfold_stream_wait(stream.get(), events[0].get()));
  check(rankfold_event_record(events[1].get(), stream.get()));
  enqueue_callback(stream, sleep_20_ms);
  check(rankfold_event_record(events[2].get(), stream.get()));
  EXPECT_EQ(rankfold_event_query(events[2].get()), RANKFOLD_BUSY);
  check(rankfold_event_record(events[0].get(), signaling_stream.get()));
  check(rankfold_event_synchronize(events[2].get()));
  double seconds = 0;
  check(rankfold_event_elapsed(&seconds, events[1].get(), events[2].get()));
  EXPECT_GE(seconds, 0.02);
}

}  // namespace
