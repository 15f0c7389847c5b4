"""Each kind of parallelism must give the same result as a single process."""

import copy

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import PLACEMENTS, get_traffic, make_values, run_ranks
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

import rankfold

WIDTH = 180


def make_model():
    torch.manual_seed(0)
    layers = [nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 7)]
    return nn.Sequential(*layers).double()


def make_batch(step):
    return torch.randn(12, WIDTH, dtype=torch.float64, generator=torch.Generator().manual_seed(step))


def train(model, select_shard=lambda rows: rows):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for step in range(3):
        optimizer.zero_grad()
        model(select_shard(make_batch(step))).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_ddp(placement):
    def body(rank):
        model = nn.parallel.DistributedDataParallel(make_model(), bucket_cap_mb=0.2)
        assert_close(train(model, lambda rows: rows.chunk(3)[rank]), train(make_model()))
        assert placement != "shm" or get_traffic()["direct"] > 3 * WIDTH * WIDTH * 8

    run_ranks(3, body, PLACEMENTS[placement])


def test_ddp_with_sparse_gradients():
    def body(rank):
        torch.manual_seed(0)
        reference = nn.Embedding(9, 4, sparse=True)
        model = nn.parallel.DistributedDataParallel(copy.deepcopy(reference))
        indices = make_values(0, 2, 6, dtype=torch.int64)
        model(indices[rank]).square().mean().backward()
        reference(indices).square().mean().backward()
        assert_close(model.module.weight.grad.to_dense(), reference.weight.grad.to_dense())

    run_ranks(2, body)


@pytest.mark.parametrize("shape", [(2,), (3,), (2, 2)])
def test_fsdp2(shape):
    size = torch.Size(shape).numel()

    def body(rank):
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replicas", "shards")[-len(shape) :])
        model = make_model()
        for module in (*model[::2], model):
            fully_shard(module, mesh=mesh).set_allocate_memory_from_process_group_for_comm(True)
        assert_close(train(model, lambda rows: rows.chunk(size)[rank]), train(make_model()))
        assert get_traffic(mesh.get_group("shards"))["direct"] > 6 * WIDTH * WIDTH * 8

    run_ranks(size, body)


def test_tensor_parallelism():
    def body(rank):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        model = parallelize_module(make_model(), init_device_mesh("cpu", (3,)), plan)
        assert_close(train(model), train(make_model()))

    run_ranks(3, body)


def test_functional_collectives_under_compile(tmp_path):
    def run_collectives(x):
        group = dist.group.WORLD
        gathered = functional.all_gather_tensor(functional.all_reduce(x * 2, "sum", group) + x, 0, group)
        return (
            functional.all_to_all_single(
                functional.reduce_scatter_tensor(gathered, "max", 0, group), None, None, group
            )
            + 1
        )

    def body(rank):
        inputs = [make_values(r, 4, 3) for r in range(2)]
        mixed = [2 * sum(inputs) + x for x in inputs]
        expected = torch.cat([x.chunk(2)[rank] for x in mixed]) + 1
        # Scalar kernels: probing for vector instructions would run the compiler several more times.
        compiled = torch.compile(run_collectives, fullgraph=True, options={"cpp.vec_isa_ok": False})
        assert_close(compiled(inputs[rank]), expected)

    run_ranks(2, body, {"TORCHINDUCTOR_CACHE_DIR": tmp_path, "TORCHINDUCTOR_COMPILE_THREADS": 1})


def test_pipelining():
    def body(rank):
        reference = make_model()
        reference(make_batch(0)).square().mean().backward()
        layers = slice(2 * rank, 2 * rank + 2)
        stage_model = make_model()[layers]
        stage = PipelineStage(stage_model, rank, 3, torch.device("cpu"))
        schedule = Schedule1F1B(stage, 4, loss_fn=lambda output, _: output.square().mean())
        schedule.step(*([make_batch(0)] if rank == 0 else []), target=torch.zeros(12) if rank == 2 else None)
        assert_close(
            [p.grad for p in stage_model.parameters()], [p.grad for p in reference[layers].parameters()]
        )

    run_ranks(3, body)


@pytest.mark.parametrize("placement", ["shm", "tcp"])
def test_loader_workers_forked_after_init(placement):
    def body(rank):
        data = rankfold.empty(40, 9000).copy_(make_values(rank, 40, 9000))

        def collate_and_overwrite(rows):
            stacked = torch.stack([row for (row,) in rows])
            for (row,) in rows:
                row.zero_()
            with pytest.raises(RuntimeError, match="forked"):
                dist.barrier()
            return stacked

        dataset = torch.utils.data.TensorDataset(data)
        total = torch.zeros(4, 9000)
        for rows in torch.utils.data.DataLoader(
            dataset, 4, num_workers=2, collate_fn=collate_and_overwrite, multiprocessing_context="fork"
        ):
            dist.all_reduce(rows, async_op=True).get_future().wait()
            total += rows
        assert_close(total, (make_values(0, 40, 9000) + make_values(1, 40, 9000)).view(10, 4, 9000).sum(0))
        assert_close(data, make_values(rank, 40, 9000))

    run_ranks(2, body, PLACEMENTS[placement])
