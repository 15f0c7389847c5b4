import functools
import itertools
import time

import pytest
import torch
import torch.distributed as dist
from ranks import PLACEMENTS, assert_same, get_traffic, make_values, run_ranks
from torch.distributed import ReduceOp

import rankfold

SIZE = 3
RANKS = range(SIZE)
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
COMPLEX = [torch.complex64, torch.complex128]

# Each returns a view of the given shape into storage that is larger or has another order.
LAYOUTS = [
    lambda shape, dtype: torch.zeros(shape, dtype=dtype),
    lambda shape, dtype: torch.zeros((*shape, 4), dtype=dtype)[..., 1],
    lambda shape, dtype: torch.zeros((2 * shape[0], *shape[1:]), dtype=dtype)[::2],
    lambda shape, dtype: torch.zeros(shape[::-1], dtype=dtype).permute(*reversed(range(len(shape)))),
    lambda shape, dtype: torch.zeros(shape, dtype=dtype).to(memory_format=torch.channels_last),
    lambda shape, dtype: rankfold.empty(shape, dtype=dtype).zero_(),
]


class CollectiveChecker:
    """Checks every collective, with tensor layouts that differ between ranks and arguments."""

    def __init__(self, rank, dtype=torch.float32, shape=(2, 3, 2, 2), layout_offset=0, async_op=False):
        self.rank, self.dtype, self.shape, self.async_op = rank, dtype, shape, async_op
        self.layouts = itertools.islice(itertools.cycle(LAYOUTS), layout_offset + 2 * rank, None)
        self.views = []

    def make_input(self, rank, block=0, rows=None):
        return make_values(
            rank,
            self.shape[0] if rows is None else rows,
            *self.shape[1:],
            dtype=self.dtype,
            seed_offset=block,
        )

    def apply_layout(self, tensor):
        self.views.append(next(self.layouts)(tuple(tensor.shape), self.dtype).copy_(tensor))
        return self.views[-1]

    def make_output_like(self, tensor):
        return self.apply_layout(torch.zeros_like(tensor))

    def call(self, function, *arguments, **options):
        work = function(*arguments, **options, async_op=self.async_op)
        assert not self.async_op or work.wait() is not False

    def check(self, actual, expected):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
        for view in self.views:
            view.zero_()
            storage = torch.empty(0, dtype=torch.uint8).set_(view.untyped_storage())
            assert not storage.any(), "something was written outside a view"
        self.views = []

    def check_data_movement(self):
        rank, make_input = self.rank, self.make_input
        tensor = self.apply_layout(make_input(rank))
        self.call(dist.broadcast, tensor, src=1)
        self.check([tensor], [make_input(1)])

        for rows in ([None] * SIZE, [3, 0, 1]):
            blocks = [make_input(r, rows=rows[r]) for r in RANKS]
            outputs = [self.make_output_like(block) for block in blocks]
            self.call(dist.all_gather, outputs, self.apply_layout(blocks[rank]))
            self.check(outputs, blocks)

        blocks = [make_input(r) for r in RANKS]
        concatenated = self.make_output_like(torch.cat(blocks))
        self.call(dist.all_gather_into_tensor, concatenated, self.apply_layout(make_input(rank)))
        self.check([concatenated], [torch.cat(blocks)])

        outputs = [self.make_output_like(block) for block in blocks] if rank == 2 else None
        self.call(dist.gather, self.apply_layout(make_input(rank)), outputs, dst=2)
        self.check(outputs or [], blocks if rank == 2 else [])

        tensor = self.make_output_like(make_input(0))
        self.call(
            dist.scatter, tensor, [self.apply_layout(block) for block in blocks] if rank == 1 else None, src=1
        )
        self.check([tensor], [blocks[rank]])

        for rows in (lambda source, target: 2, lambda source, target: (source + 2 * target) % 4):
            sent = [make_input(rank, r, rows(rank, r)) for r in RANKS]
            expected = [make_input(r, rank, rows(r, rank)) for r in RANKS]
            outputs = [self.make_output_like(block) for block in expected]
            self.call(dist.all_to_all, outputs, [self.apply_layout(block) for block in sent])
            self.check(outputs, expected)

            splits = [] if rows(0, 0) else [[len(block) for block in blocks] for blocks in (expected, sent)]
            concatenated = self.make_output_like(torch.cat(expected))
            self.call(dist.all_to_all_single, concatenated, self.apply_layout(torch.cat(sent)), *splits)
            self.check([concatenated], [torch.cat(expected)])

    def check_reductions(self, op, combine):
        rank, make_input = self.rank, self.make_input

        def compute_expected(block=0, rows=None):
            wide_dtype = (
                torch.complex128
                if self.dtype.is_complex
                else torch.float64
                if self.dtype.is_floating_point
                else torch.int64
            )
            return combine([make_input(r, block, rows).to(wide_dtype) for r in RANKS]).to(self.dtype)

        tensor = self.apply_layout(make_input(rank))
        self.call(dist.all_reduce, tensor, op)
        self.check([tensor], [compute_expected()])

        tensors = [self.apply_layout(make_input(rank, block)) for block in range(2)]
        self.call(dist.all_reduce_coalesced, tensors, op)
        self.check(tensors, [compute_expected(0), compute_expected(1)])

        tensor = self.apply_layout(make_input(rank))
        self.call(dist.reduce, tensor, dst=1, op=op)
        self.check([tensor], [compute_expected() if rank == 1 else make_input(rank)])

        rows = [1, 3, 0]
        blocks = [make_input(rank, r, rows[r]) for r in RANKS]
        tensor, inputs = self.make_output_like(blocks[rank]), [self.apply_layout(block) for block in blocks]
        self.call(dist.reduce_scatter, tensor, inputs, op)
        self.check([tensor, *inputs], [compute_expected(rank, rows[rank]), *blocks])

        tensor = self.make_output_like(make_input(0))
        self.call(
            dist.reduce_scatter_tensor,
            tensor,
            self.apply_layout(torch.cat([make_input(rank, r) for r in RANKS])),
            op,
        )
        self.check([tensor], [compute_expected(rank)])


def make_fold(function):
    return functools.partial(functools.reduce, function)


ARITHMETIC = [
    (ReduceOp.SUM, sum),
    (ReduceOp.PRODUCT, make_fold(torch.mul)),
    (ReduceOp.MIN, make_fold(torch.minimum)),
    (ReduceOp.MAX, make_fold(torch.maximum)),
]
BITWISE = [
    (ReduceOp.BAND, make_fold(torch.bitwise_and)),
    (ReduceOp.BOR, make_fold(torch.bitwise_or)),
    (ReduceOp.BXOR, make_fold(torch.bitwise_xor)),
]
AVERAGE = (ReduceOp.AVG, lambda tensors: sum(tensors) / SIZE)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_collective_in_every_layout(placement):
    def body(rank):
        for layout_offset, async_op in itertools.product(range(len(LAYOUTS)), [False, True]):
            checker = CollectiveChecker(rank, layout_offset=layout_offset, async_op=async_op)
            checker.check_data_movement()
            checker.check_reductions(ReduceOp.SUM, sum)
        for layout_offset in (0, 5):
            checker = CollectiveChecker(
                rank, shape=(2, 3, 70, 71), layout_offset=layout_offset, async_op=layout_offset > 0
            )
            checker.check_data_movement()
            checker.check_reductions(ReduceOp.SUM, sum)

    run_ranks(SIZE, body, PLACEMENTS[placement])


def test_every_dtype_and_operator():
    def body(rank):
        premultiplied = (
            dist._make_nccl_premul_sum(0.5 + rank),
            lambda ts: sum((0.5 + r) * ts[r] for r in RANKS),
        )
        for dtypes, operators in [
            ([*INTEGERS, *UNSIGNED, torch.bool], ARITHMETIC + BITWISE),
            (FLOATS, [*ARITHMETIC, AVERAGE, premultiplied]),
            (FP8, [*ARITHMETIC, AVERAGE]),
        ]:
            for dtype in dtypes:
                CollectiveChecker(rank, dtype).check_data_movement()
                for op, combine in operators:
                    CollectiveChecker(rank, dtype).check_reductions(op, combine)
        for dtype in COMPLEX:
            CollectiveChecker(rank, dtype).check_data_movement()
            tensor = make_values(rank, 5, dtype=dtype)
            dist.all_reduce(tensor)
            assert_same(tensor, sum(make_values(r, 5, dtype=dtype) for r in RANKS))

    run_ranks(SIZE, body)


def test_buffers_may_overlap():
    def body(rank):
        concatenated = torch.cat([make_values(rank, 5000, seed_offset=r) for r in RANKS])
        chunks = list(concatenated.chunk(SIZE))
        dist.all_to_all(chunks[::-1], chunks)
        assert_same(
            concatenated, torch.cat([make_values(r, 5000, seed_offset=rank) for r in reversed(RANKS)])
        )
        dist.all_gather_into_tensor(concatenated, chunks[rank].copy_(make_values(rank, 5000)))
        assert_same(concatenated, torch.cat([make_values(r, 5000) for r in RANKS]))
        dist.reduce_scatter(chunks[0], chunks)
        assert_same(chunks[0], SIZE * make_values(rank, 5000))

    run_ranks(SIZE, body)


def test_coalesced_forms():
    def body(rank):
        shapes = [3, 4000]
        inputs = [make_values(rank, SIZE * length) for length in shapes]
        for device in (None, torch.device("cpu")):
            gathered = [torch.zeros(SIZE * len(tensor)) for tensor in inputs]
            with dist._coalescing_manager(device=device, async_ops=True) as manager:
                for output, tensor in zip(gathered, inputs, strict=True):
                    dist.all_gather_into_tensor(output, tensor)
            manager.wait()
            scattered = [torch.zeros(length) for length in shapes]
            with dist._coalescing_manager(device=device):
                for output, tensor in zip(scattered, inputs, strict=True):
                    dist.reduce_scatter_tensor(output, tensor, ReduceOp.MAX)
            for length, concatenated, part in zip(shapes, gathered, scattered, strict=True):
                all_inputs = torch.stack([make_values(r, SIZE * length) for r in RANKS])
                assert_same(concatenated, all_inputs.flatten())
                assert_same(part, all_inputs.amax(0).chunk(SIZE)[rank])
        lists = [[torch.zeros_like(tensor) for tensor in inputs] for _ in RANKS]
        dist.all_gather_coalesced(lists, inputs)
        for r, length in itertools.product(RANKS, shapes):
            assert_same(lists[r][shapes.index(length)], make_values(r, SIZE * length))

    run_ranks(SIZE, body)


def test_sparse_all_reduce():
    def make_input(rank):
        indices = make_values(rank, 2, 5 * rank, dtype=torch.int64)
        return torch.sparse_coo_tensor(indices, make_values(rank, 5 * rank, 2), (7, 8, 2))

    def body(rank):
        for async_op in (False, True):
            tensor = make_input(rank)
            work = dist.all_reduce(tensor, async_op=async_op)
            result = work.get_future().wait()[0] if async_op else tensor
            assert result.is_sparse
            assert_same(result.to_dense(), sum(make_input(r).to_dense() for r in RANKS))
        with pytest.raises(RuntimeError, match=r"size \[[34]\]"):
            dist.all_reduce(torch.ones(3 + rank % 2).to_sparse())

    run_ranks(SIZE, body)


def test_objects_and_subgroups():
    def body(rank):
        gathered = [None] * SIZE
        dist.all_gather_object(gathered, {"rank": "x" * rank})
        assert gathered == [{"rank": "x" * r} for r in RANKS]
        scattered = [None]
        dist.scatter_object_list(scattered, ["a", ("b",), 3] if rank == 2 else None, src=2)
        gathered = [None] * SIZE if rank == 0 else None
        dist.gather_object(scattered[0], gathered)
        assert rank != 0 or gathered == ["a", ("b",), 3]

        pair = dist.new_group([1, 2])
        if rank > 0:
            objects = [f"from {rank}"]
            dist.broadcast_object_list(objects, src=2, group=pair)
            assert objects == ["from 2"]
            dist.monitored_barrier(pair)
        if torch.__version__ >= (2, 16):
            half = dist.split_group(split_ranks=[[0, 2]])
            if rank != 1:
                tensor = make_values(rank, 9)
                dist.all_reduce(tensor, group=half)
                assert_same(tensor, make_values(0, 9) + make_values(2, 9))

    run_ranks(SIZE, body)


@pytest.mark.parametrize("placement", ["shm", "tcp"])
def test_work_and_futures_complete_without_a_wait(placement):
    def body(rank):
        time.sleep(0.05 * rank)
        tensors = [make_values(rank, 2, 30000, seed_offset=index).t() for index in range(20)]
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors[:-1]]
        nested = (
            works[-1]
            .get_future()
            .then(lambda _: dist.all_reduce(tensors[-1], async_op=True).get_future().wait())
        )
        first = works[0]
        del works
        while not (nested.done() and first.is_completed()):
            time.sleep(0.001)
        for index, tensor in enumerate(tensors):
            assert_same(tensor, sum(make_values(r, 2, 30000, seed_offset=index).t() for r in RANKS))
        assert nested.value()[0].data_ptr() == tensors[-1].data_ptr()

    run_ranks(SIZE, body, PLACEMENTS[placement])


def test_inference_tensors_and_leaves_that_require_grad():
    def body(rank):
        with torch.inference_mode():
            tensor = make_values(rank, 4, 5).t()
            work = dist.all_reduce(tensor, async_op=True)
        leaf = make_values(rank, 4, 5).t().requires_grad_()
        dist.broadcast(leaf, 2, async_op=True).wait()
        work.wait()
        assert_same(tensor, sum(make_values(r, 4, 5) for r in RANKS).t())
        assert_same(leaf.detach(), make_values(2, 4, 5).t())
        assert leaf.is_leaf

    run_ranks(SIZE, body)


def test_invalid_arguments_are_rejected_and_the_group_stays_usable():
    def body(rank):
        one = torch.ones(4)
        for async_op, (call, message) in itertools.product(
            [False, True],
            [
                (functools.partial(dist.all_reduce, one, ReduceOp.BAND), "not supported for this type"),
                (functools.partial(dist.all_reduce, one.bool(), ReduceOp.AVG), "booleans cannot be averaged"),
                (functools.partial(dist.all_reduce, torch.ones(1).expand(4)), "expanded"),
                (functools.partial(dist.all_gather, [one.clone()] * 2, one), "each of 3 ranks"),
                (functools.partial(dist.all_gather_into_tensor, torch.ones(11), one), "needs 12, but has 11"),
                (functools.partial(dist.all_to_all_single, one.clone(), one), "does not divide equally"),
                (functools.partial(dist.all_to_all_single, one.clone(), one, [1, 1, 1], [2, 1, 1]), "add up"),
                (functools.partial(dist.broadcast, one, 7), "is out of range"),
            ],
        ):
            with pytest.raises((RuntimeError, ValueError), match=message):
                call(async_op=async_op)
        CollectiveChecker(rank).check_data_movement()

    run_ranks(SIZE, body)


def test_heap_tensors_take_the_direct_path():
    def body(rank):
        tensor = rankfold.empty(500, 400, dtype=torch.bfloat16).copy_(make_values(rank, 500, 400))
        dist.all_reduce(tensor)
        assert_same(tensor, (make_values(0, 500, 400) + make_values(1, 500, 400)).bfloat16())
        assert get_traffic()["direct"] == tensor.nbytes
        assert rankfold.empty(0, 3).shape == (0, 3)
        assert rankfold.empty(()).dtype == torch.float32

    run_ranks(2, body)


def test_calls_are_recorded_by_the_profiler():
    def body(rank):
        tensor = torch.ones(5, 2)
        with torch.profiler.profile(record_shapes=True) as profile:
            dist.all_reduce(tensor)
            dist.broadcast(tensor, 0, async_op=True).wait()
            (dist.send if rank == 0 else dist.recv)(tensor, 1 - rank)
        shapes = {e.name: e.input_shapes for e in profile.events() if e.name.startswith("rankfold:")}
        names = ["all_reduce", "broadcast", "send" if rank == 0 else "recv"]
        assert shapes == {f"rankfold:{name}": [[5, 2]] for name in names}

    run_ranks(2, body)
