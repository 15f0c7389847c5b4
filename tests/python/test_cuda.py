"""These tests need a GPU. All ranks share device 0."""

import os

import pytest
import torch
import torch.distributed as dist
from ranks import PLACEMENTS, assert_same, make_values, run_ranks

# torch.cuda.is_available() would initialize CUDA before the ranks are forked.
pytestmark = pytest.mark.skipif(
    not (os.path.exists("/dev/nvidiactl") and torch.version.cuda), reason="no GPU"
)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_collectives_and_transfers_take_cuda_tensors(placement):
    def body(rank):
        all_inputs = [make_values(r, 300, 700) for r in range(3)]
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)  # Delays the inputs until after the calls are made.
            local = all_inputs[rank].cuda(non_blocking=True)
            total, transposed = local.clone(), local.clone().t()
            dist.all_reduce(total)
            dist.all_reduce(transposed, async_op=True).get_future().wait()
            gathered = [torch.empty_like(local) for _ in all_inputs]
            dist.all_gather(gathered, local)
            block = local.new_empty(100, 700)
            dist.reduce_scatter_tensor(block, local)
            received = torch.empty_like(local)
            for work in dist.isend(local, (rank + 1) % 3), dist.irecv(received, (rank - 1) % 3):
                work.wait()
            assert_same(total.cpu(), sum(all_inputs))
            assert_same(transposed.t().cpu(), sum(all_inputs))
            assert_same(torch.stack(gathered).cpu(), torch.stack(all_inputs))
            assert_same(block.cpu(), sum(all_inputs).chunk(3)[rank])
            assert_same(received.cpu(), all_inputs[rank - 1])

    run_ranks(3, body, PLACEMENTS[placement])


def test_ddp_averages_gradients_on_one_gpu():
    def body(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1, bias=False).cuda())
        model(make_values(rank, 1, 64).cuda()).sum().backward()
        assert_same(model.module.weight.grad.cpu(), (make_values(0, 1, 64) + make_values(1, 1, 64)) / 2)

    run_ranks(2, body)
