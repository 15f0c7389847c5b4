import inspect
import os
import threading

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from ranks import PLACEMENTS, assert_same, fork_ranks, make_values, run_ranks

import rankfold
from rankfold import ops

for_float_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def run_in_child(variables=None):
    """Runs the test in a child process, because a process that has started OpenMP threads cannot fork."""

    def decorate(test):
        def forked(**arguments):
            fork_ranks(1, lambda _: (torch.set_num_threads(2), test(**arguments)), variables)

        forked.__name__, forked.__signature__ = test.__name__, inspect.signature(test)
        return forked

    return decorate


def make_random_tensor(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


def assert_near(actual, exact, dtype, tolerance_scale=1.0):
    """Compares with the fp64 result `exact`, allowing one rounding to `dtype` and fp32 summation error."""
    assert actual.dtype == dtype
    relative = 2**-8 if dtype == torch.bfloat16 else 1e-6
    torch.testing.assert_close(
        actual.double(), exact, rtol=relative, atol=3e-6 * tolerance_scale, equal_nan=True
    )


@for_float_dtypes
@run_in_child()
def test_linear(dtype):
    for *rows, depth, columns in [
        (1, 1),
        (7, 5),
        (1, 576, 1003),
        (2, 4, 37, 259),
        (5, 4099, 33),
        (400, 301, 77),
        (0, 3, 2),
        (3, 0, 2),
        (400, 3, 0),
    ]:
        x, weight, bias = (
            make_random_tensor(*rows, depth, dtype=dtype),
            make_random_tensor(columns, depth, dtype=dtype, seed=1),
            make_random_tensor(columns, dtype=dtype),
        )
        assert_near(ops.linear(x, weight), F.linear(x.double(), weight.double()), dtype, depth**0.5 * 4)
        assert_near(
            ops.linear(x, weight, bias),
            F.linear(x.double(), weight.double(), bias.double()),
            dtype,
            depth**0.5 * 4,
        )


@run_in_child()
def test_linear_of_int8_is_exact_even_at_the_extremes():
    for rows, depth, columns in [(1, 1, 1), (1, 300, 70), (50, 4099, 33), (2, 0, 3), (0, 3, 2)]:
        random_values = [
            (make_random_tensor(count, depth, seed=count) * 150).clamp(-128, 127).to(torch.int8)
            for count in (rows, columns)
        ]
        extremes = [
            [torch.full_like(random_values[0], a), torch.full_like(random_values[1], b)]
            for a in (-128, 127)
            for b in (-128, 127)
        ]
        bias = torch.arange(columns, dtype=torch.int32)
        for x, weight in [random_values, *extremes]:
            assert torch.equal(ops.linear(x, weight, bias), (x.long() @ weight.long().T + bias).int())


@for_float_dtypes
@run_in_child()
def test_norms(dtype):
    for shape in [(1,), (3, 7), (2, 50, 771), (0, 4)]:
        x, residual = (
            make_random_tensor(*shape, dtype=dtype) + 3,
            make_random_tensor(*shape, dtype=dtype, seed=1),
        )
        weight, bias = (
            make_random_tensor(shape[-1], dtype=dtype, seed=2),
            make_random_tensor(shape[-1], dtype=dtype, seed=3),
        )
        for norm, add_norm, reference in [
            (ops.rms_norm, ops.add_rms_norm, lambda x, w, b: F.rms_norm(x, w.shape, w, 0.01) + b),
            (ops.layer_norm, ops.add_layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b, 0.01)),
        ]:
            assert_near(
                norm(x, weight, eps=0.01), reference(x.double(), weight.double(), 0 * bias.double()), dtype, 4
            )
            normed, total = add_norm(x, residual, weight, bias, eps=0.01)
            assert_near(normed, reference(x.double() + residual, weight.double(), bias.double()), dtype, 4)
            assert torch.equal(total, x + residual)


@for_float_dtypes
@run_in_child()
def test_activations(dtype):
    x = torch.cat([make_random_tensor(70001) * 4, torch.tensor([0, 1e30, -1e30, 100, -100, torch.nan])]).to(
        dtype
    )
    up = make_random_tensor(len(x), dtype=dtype)
    for kind in ("none", "tanh"):
        assert_near(ops.gelu(x, kind), F.gelu(x.double(), approximate=kind), dtype)
    assert_near(ops.swiglu(x, up), F.silu(x.double()) * up, dtype)


@for_float_dtypes
@run_in_child()
def test_arithmetic_broadcasts_as_in_torch(dtype):
    a = make_random_tensor(5, 70, 111, dtype=dtype)
    others = [
        make_random_tensor(*shape, dtype=dtype, seed=1)
        for shape in [a.shape, (111,), (70, 1), (5, 1, 1), (5, 70, 1), (1,), ()]
    ]
    for operation, reference in [
        (ops.add, torch.add),
        (ops.subtract, torch.sub),
        (ops.multiply, torch.mul),
        (ops.divide, torch.div),
    ]:
        for b in [*others, a.float(), a.mT.contiguous().mT]:
            assert (
                torch.equal(operation(a, b), reference(a, b))
                and operation(a, b).dtype == reference(a, b).dtype
            )
            assert torch.equal(operation(b, a), reference(b, a))
        assert torch.equal(operation(a, 2), reference(a, 2))
        assert torch.equal(operation(others[2], others[1]), reference(others[2], others[1]))


@for_float_dtypes
@run_in_child()
def test_quantization(dtype):
    ties = torch.tensor([0.25, 0.75, 1.25, -0.25, -0.75, 1e9, -1e9, torch.inf, torch.nan], dtype=dtype)
    assert ops.quantize(ties, 0.5).tolist() == [0, 2, 2, 0, -2, 127, -128, 127, 0]
    x = make_random_tensor(90, 1001, dtype=dtype)
    for scale in [
        torch.tensor(0.013),
        make_random_tensor(1001).abs() / 50,
        make_random_tensor(90, 1).abs() / 50,
    ]:
        quantized = ops.quantize(x, scale)
        assert_same(quantized, (x.float() / scale).round().clamp(-128, 127).to(torch.int8))
        for integers in (quantized, quantized.int() * 1000):
            assert_same(ops.dequantize(integers, scale, dtype), (integers * scale).to(dtype))


@for_float_dtypes
@run_in_child()
def test_embedding_and_rotary(dtype):
    table = make_random_tensor(50, 3 * 22, dtype=dtype)
    frequencies = 1 / 10000 ** (torch.arange(0, 22, 2) / 22)
    for index_type in (torch.int32, torch.int64):
        ids = (make_values(0, 2, 300, dtype=index_type) * 7 + 1) % 50
        x = ops.embedding(ids, table)
        assert_same(x, F.embedding(ids, table))
        angles = (ids[..., None, None] * 100 * frequencies).double()
        low, high = x.double().view(2, 300, 3, 22).chunk(2, -1)
        rotated = torch.complex(low, high) * torch.polar(torch.ones_like(angles), angles)
        assert_near(
            ops.rotary(x, ids * 100, frequencies),
            torch.cat([rotated.real, rotated.imag], -1).flatten(2),
            dtype,
        )


@for_float_dtypes
@pytest.mark.parametrize(
    ("batch", "heads", "kv_heads", "width"), [((), 4, 4, 64), ((2,), 6, 3, 75), ((2, 1), 5, 1, 3)]
)
@run_in_child()
def test_incremental_attention_matches_full_attention(dtype, batch, heads, kv_heads, width):
    inputs = [
        make_random_tensor(*batch, 41, count * width, dtype=dtype, seed=seed)
        for seed, count in enumerate([heads, kv_heads, kv_heads])
    ]
    by_head = [tensor.double().unflatten(-1, (-1, width)).transpose(-2, -3) for tensor in inputs]
    for scale in (None, 0.3):
        expected = (
            F.scaled_dot_product_attention(*by_head, is_causal=True, scale=scale, enable_gqa=True)
            .transpose(-2, -3)
            .flatten(-2)
        )
        caches = torch.full((2, *batch, kv_heads, 50, width), torch.nan, dtype=dtype)
        for steps in (slice(0, 29), slice(29, 30), slice(30, 30), slice(30, 41)):
            positions = torch.arange(41)[steps].expand(*batch, -1)
            actual = ops.attention(*(tensor[..., steps, :] for tensor in inputs), positions, *caches, scale)
            assert_near(actual, expected[..., steps, :], dtype, 2)
        assert torch.equal(caches[1][..., :41, :].double(), by_head[2])


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_linear_fused_with_collectives(placement, dtype):
    def body(rank):
        wide_dtype = torch.int32 if dtype == torch.int8 else dtype
        for rows in (3, 3 * 101):
            # Sparse signs, so that every partial sum is exact in bf16. The ranks' depths differ.
            xs = [
                (
                    make_values(r, rows, 400 + r)
                    // 6
                    * (make_values(r, rows, 400 + r, seed_offset=1) % 3 - 1)
                ).to(dtype)
                for r in range(3)
            ]
            weights = [(make_values(r, 411, 400 + r, seed_offset=2) % 3 - 1).to(dtype) for r in range(3)]
            bias = make_values(0, 411, dtype=wide_dtype)
            total = (sum(x.float() @ w.float().T for x, w in zip(xs, weights, strict=True)) + bias).to(
                wide_dtype
            )
            assert_same(ops.linear_all_reduce(xs[rank], weights[rank], bias), total)
            assert_same(ops.linear_reduce_scatter(xs[rank], weights[rank], bias), total.chunk(3)[rank])
            xs, weight = [x[:, :400] for x in xs], weights[rank][:, :400]
            assert_same(
                ops.all_gather_linear(xs[rank], weight, bias),
                (torch.cat(xs).float() @ weight.float().T + bias).to(wide_dtype),
            )

    run_ranks(3, body, PLACEMENTS[placement])


@for_float_dtypes
@pytest.mark.parametrize("backend", ["rankfold", "gloo"])
def test_collectives_on_any_group(dtype, backend):
    def body(rank):
        all_inputs = [make_values(r, 6, 33, dtype=dtype) for r in range(3)]
        local, weight = all_inputs[rank], make_random_tensor(33, dtype=dtype)
        assert_same(ops.all_reduce(local), sum(all_inputs))
        assert_same(ops.all_reduce(local, "max"), torch.stack(all_inputs).amax(0))
        assert_same(ops.reduce_scatter(local), sum(all_inputs).chunk(3)[rank])
        assert_same(ops.all_gather(local), torch.cat(all_inputs))
        assert_same(ops.all_to_all(local), torch.cat([tensor.chunk(3)[rank] for tensor in all_inputs]))
        assert_same(ops.broadcast(local, 1), all_inputs[1])
        exact = sum(all_inputs).double() + all_inputs[0]
        normed, total = ops.all_reduce_add_rms_norm(local, all_inputs[0], weight)
        assert_near(normed, F.rms_norm(exact, [33], weight.double(), 1e-6), dtype)
        assert_same(total, exact.to(dtype))
        normed, _ = ops.all_reduce_add_layer_norm(local, all_inputs[0], weight, weight)
        assert_near(normed, F.layer_norm(exact, [33], weight.double(), weight.double()), dtype)

        pair = dist.new_group([0, 2])
        if rank == 1:
            with pytest.raises(ValueError, match="this rank is in"):
                ops.all_reduce(local, group=pair)
        else:
            assert_same(ops.all_reduce(local, group=pair), all_inputs[0] + all_inputs[2])
        with pytest.raises(ValueError, match="reduce_scatter: `x` is .*divisible by the rank count, 3"):
            ops.reduce_scatter(local[:4])

    run_ranks(3, body, {"GLOO_SOCKET_IFNAME": "lo"}, backend)


def test_concurrent_domains_without_a_process_group():
    def body(rank):
        results = {}

        def run_domain(domain_index):
            domain = ops.join_domain(rank, 2, domain_index)
            results[domain_index] = [
                ops.all_reduce(make_values(rank, 999, seed_offset=domain_index), group=domain)
                for _ in range(50)
            ][-1]

        threads = [threading.Thread(target=run_domain, args=[domain_index]) for domain_index in range(3)]
        for action in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                action(thread)
        for domain_index in range(3):
            assert_same(
                results[domain_index],
                make_values(0, 999, seed_offset=domain_index) + make_values(1, 999, seed_offset=domain_index),
            )

    fork_ranks(2, body, {"RANKFOLD_SECRET": "test", "LCCL_PARALLEL": 1})


def test_error_reports_the_dead_rank():
    def body(rank):
        x = make_random_tensor(100, 400)
        ops.linear_all_reduce(x, x)
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), 9)
        with pytest.raises(rankfold.Error, match=r"linear_all_reduce, kernel reduce: .*rank 1"):
            ops.linear_all_reduce(x, x)

    run_ranks(2, body, killed=[1])


@run_in_child()
def test_argument_errors_name_the_operation_and_the_tensor():
    x, ids, cache = make_random_tensor(2, 6), torch.arange(2), torch.zeros(1, 4, 6)
    for call, text in [
        (lambda: ops.linear(x, x.T), r"linear: `weight` is fp32\[6, 2\], but must be fp32\[6, 6\]"),
        (lambda: ops.linear(x, x.bfloat16()), "linear: `weight` is bf16"),
        (lambda: ops.linear(x.double(), x), "linear: `x` is fp64"),
        (lambda: ops.linear(x, x, x), "linear: `bias`"),
        (lambda: ops.linear(x, x.to("meta")), "linear: `weight` must be a dense CPU tensor"),
        (lambda: ops.linear(x.numpy(), x), "linear: `x` must be a plain tensor"),
        (lambda: ops.linear_all_reduce(x, x), "no default process group"),
        (lambda: ops.rms_norm(x, x[0, :5]), "rms_norm: `weight`"),
        (lambda: ops.add_layer_norm(x, x[0], x[0]), "add_layer_norm: `residual`"),
        (lambda: ops.gelu(ids), "gelu: `x` is int64"),
        (lambda: ops.gelu(x, "fast"), "gelu: `approximate`"),
        (lambda: ops.swiglu(x, x.T), "swiglu: `up`"),
        (lambda: ops.add(make_random_tensor(2, 3, 6), x[:, None]), "add: `b` is .* expand it first"),
        (lambda: ops.quantize(x, 0), "quantize: `scale`"),
        (lambda: ops.dequantize(x, 1), "dequantize: `x`"),
        (lambda: ops.embedding(x, x), "embedding: `ids`"),
        (lambda: ops.embedding(ids - 1, x), "embedding, kernel look_up: `ids` holds -1"),
        (lambda: ops.rotary(x, ids, x[0, :2]), "rotary: `frequencies`"),
        (lambda: ops.attention(x, x, x[:1], ids, cache, cache), "attention: `value`"),
        (lambda: ops.attention(x, x, x, ids, cache, cache, 0.0), "attention: `scale`"),
        (
            lambda: ops.attention(x, x, x, ids + 3, cache, cache),
            "attention, kernel store: `positions` holds 4",
        ),
        (
            lambda: ops.attention(x, x, x, ids, cache[:, ::2], cache),
            "attention: `key_cache` is written in place",
        ),
    ]:
        with pytest.raises((ValueError, TypeError, RuntimeError), match=text):
            call()
    assert not cache.any()


@run_in_child()
def test_parameters_are_accepted_but_backward_raises():
    layer, x = torch.nn.Linear(6, 3), make_random_tensor(2, 6)
    with ops.queued():
        pending = ops.linear(x, layer.weight, layer.bias)
    graph = ops.Graph(lambda source: ops.linear(source, layer.weight, layer.bias))
    for result in (ops.linear(x, layer.weight, layer.bias), pending.result(), graph(x)):
        torch.testing.assert_close(result, layer(x))
        with pytest.raises(RuntimeError, match="no gradients"):
            (result + layer(x)).sum().backward()


@run_in_child()
def test_a_graph_is_recorded_once_for_all_shapes():
    weight, recordings = make_random_tensor(9, 9), []

    @ops.Graph
    def block(x):
        recordings.append(x)
        return ops.add(ops.gelu(ops.linear(x, weight.T)), x)

    @ops.Graph
    def model(x):
        middle = block(x)
        return block(middle), middle

    for rows in (1, 60, 1):
        x = make_random_tensor(rows, 9)
        middle = F.gelu(x @ weight) + x
        torch.testing.assert_close(model(x), (F.gelu(middle @ weight) + middle, middle), atol=1e-4, rtol=1e-5)
    assert len(recordings) == 1
    with pytest.raises(ValueError, match="model, step 1: linear: `weight`"):
        model(make_random_tensor(2, 8))


@pytest.mark.parametrize(
    ("variables", "is_queued"),
    [
        ({}, True),
        ({"TASK_QUEUE_ENABLE": 0}, False),
        ({"TASK_QUEUE_ENABLE": 2}, True),
        ({"ASCEND_LAUNCH_BLOCKING": 1}, False),
    ],
)
def test_returned_tensors_are_complete_under_every_queue_setting(variables, is_queued):
    def body(_):
        x, shift = make_values(0, 300, 300), torch.eye(300).roll(1, 0)
        changed = x.clone()
        result = ops.linear(changed, shift)
        changed.zero_()
        assert_same(result, x.roll(1, 1))
        with ops.queued():
            chain = [x]
            for _ in range(20):
                chain.append(ops.linear(chain[-1], shift.clone()))
            assert not isinstance(chain[5], torch.Tensor)
            assert_same(chain[5].result(), x.roll(5, 1))
            last = ops.add(chain[-1], 1)
        assert_same(last.result(), x.roll(20, 1) + 1)
        assert (ops.dispatch.state.queue.stream.kernels_on_queue > 0) == is_queued

        dropped = None
        with pytest.raises(rankfold.Error, match="`ids` holds 300"), ops.queued():
            dropped = ops.gelu(ops.embedding(torch.tensor(300), x))
        assert (dropped is not None) == is_queued
        if is_queued:
            with pytest.raises(rankfold.Error, match="`ids` holds 300"):
                dropped.result()

    fork_ranks(1, body, variables)
