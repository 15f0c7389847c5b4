import random
import time

import pytest
import torch
import torch.distributed as dist
from ranks import PLACEMENTS, assert_same, make_barrier, make_values, run_ranks

pytestmark = pytest.mark.parametrize("placement", PLACEMENTS)


def test_tags_match_in_any_order(placement):
    lengths = [0, 1, 13, 5000, 700_000, 2, 300_000, 9]

    def body(rank):
        works, received = [], {}
        calls = [
            (sends, peer, tag) for sends in (True, False) for peer in range(3) for tag in range(len(lengths))
        ]
        random.Random(rank).shuffle(calls)
        for sends, peer, tag in calls:
            if sends:
                works.append(
                    dist.isend(make_values(3 * rank + peer, lengths[tag], seed_offset=tag), peer, tag=tag)
                )
            else:
                received[peer, tag] = torch.zeros(lengths[tag], 2)[:, rank % 2]
                works.append(dist.irecv(received[peer, tag], peer, tag=tag))
        for work in works:
            work.wait()
        for (peer, tag), tensor in received.items():
            assert_same(tensor, make_values(3 * peer + rank, lengths[tag], seed_offset=tag))

    run_ranks(3, body, PLACEMENTS[placement])


def test_blocking_receive_skips_other_tags_and_preserves_order_within_a_tag(placement):
    def body(rank):
        if rank == 0:
            for work in [dist.isend(make_values(index, 400_000), 1, tag=index // 2) for index in range(4)]:
                work.wait()
            return
        tensor = torch.zeros(400_000)
        for index in (2, 3, 0, 1):
            dist.recv(tensor, 0, tag=index // 2)
            assert_same(tensor, make_values(index, 400_000))

    run_ranks(2, body, PLACEMENTS[placement])


def test_any_source_receive_after_senders_exit(placement):
    def body(rank):
        if rank != 1:
            time.sleep(0.3 * rank)
            for index in range(3):
                dist.send(make_values(rank, 50, seed_offset=index), 1, tag=4)
            return
        counts = {0: 0, 2: 0}
        tensor = torch.zeros(50)
        for _ in range(6):
            sender = dist.recv(tensor, tag=4)
            assert_same(tensor, make_values(sender, 50, seed_offset=counts[sender]))
            counts[sender] += 1
        with pytest.raises(RuntimeError, match="all other ranks have left"):
            dist.recv(tensor, tag=4)

    run_ranks(3, body, PLACEMENTS[placement])


def test_large_batched_ring_exchange_overlaps_with_collectives(placement):
    finished = make_barrier(3)

    def body(rank):
        unmatched_receive = dist.irecv(torch.zeros(1), (rank + 1) % 3, tag=99)
        tensor, total = torch.zeros(3_000_000), torch.ones(10)
        works = dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, make_values(rank, 3_000_000), (rank + 1) % 3),
                dist.P2POp(dist.irecv, tensor, (rank - 1) % 3),
            ]
        )
        dist.all_reduce(total)
        works[0].wait()
        works[1].get_future().wait()
        assert_same(tensor, make_values((rank - 1) % 3, 3_000_000))
        assert total.tolist() == [3] * 10 and not unmatched_receive.is_completed()
        dist.barrier()
        finished.wait()

    run_ranks(3, body, PLACEMENTS[placement])
