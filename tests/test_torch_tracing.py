"""A new shape is planned by a trace, which gives what the operator's whole function gives."""

import gc
import random
from functools import cache
from itertools import count
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from standin import HARDWARE  # noqa: E402
from torch_device import CpuCaller, device  # noqa: E402, F401

import rooftile.torch as ours  # noqa: E402
from rooftile.runtime import tracing  # noqa: E402
from rooftile.runtime.loaded import Loaded  # noqa: E402
from rooftile.runtime.lookup import find_kernel  # noqa: E402
from rooftile.runtime.tracing import Untraceable  # noqa: E402
from rooftile.settings.config import load_settings  # noqa: E402
from rooftile.torch import replay  # noqa: E402
from rooftile.torch.symbolic_tensor import SymbolicTensor, dense_strides  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def leaf(*shape):
    return empty(*shape).requires_grad_()


def int32(length):
    return empty(length, dtype=torch.int32)


def images(batch, channels, height, width):
    return empty(batch, height, width, channels).permute(0, 3, 1, 2)


def _attention(n, m, b):
    query = leaf(b, n, 4, 64).transpose(1, 2)
    key = leaf(b, 2, m, 64)
    return ours.scaled_dot_product_attention(query, key, key, is_causal=n % 2 == 0, enable_gqa=True)


def _masked(n, m, b):
    tensors = empty(b, 2, n, 128), empty(b, 2, m, 128), empty(b, 2, m, 128)
    return ours.scaled_dot_product_attention(*tensors, empty(b, 1, 1, m))


def _storing(n, m, b):
    caches = empty(b, n + m, 2, 1, 64).unbind(2)
    return ours.rotary_into_cache(empty(b, n, 4, 64), empty(n, 64), empty(n, 64), int32(b), *caches)


def _delta_rule(n, m, b):
    key = leaf(b, n, 2, 64)
    gate = empty(b, n, 4, dtype=torch.float32)
    return ours.chunk_gated_delta_rule(key, key, leaf(b, n, 4, 64), gate, gate)[0]


# Each calls an operator with two lengths and a batch.
CALLS = {
    "linear": lambda n, m, b: ours.linear(leaf(b, n, 512), leaf(8 * m, 512), leaf(8 * m)),
    "linear, ragged": lambda n, m, b: ours.linear(empty(n, m + 1)[:, 1:], empty(40, m)),
    "matmul": lambda n, m, b: ours.matmul(leaf(b, 2, n, 64), leaf(b, 2, 64, 8 * m)),
    "matmul, ragged": lambda n, m, b: ours.matmul(leaf(b, 8, n, m + 1), leaf(b, 8, m + 1, 64)),
    "softmax": lambda n, m, b: ours.softmax(leaf(b, n, m), -1),
    "rms_norm": lambda n, m, b: ours.rms_norm(leaf(b, n, 8 * m), (8 * m,), leaf(8 * m)),
    "layer_norm": lambda n, m, b: ours.layer_norm(leaf(n, 768), (768,), leaf(768), leaf(768)),
    "cross_entropy": lambda n, m, b: ours.cross_entropy(leaf(n, m), empty(n, dtype=torch.int64)),
    "attention": _attention,
    "attention, masked": _masked,
    "cached_attention": lambda n, m, b: ours.cached_attention(
        empty(b, 1, 8, 64), empty(b, m, 2, 64), empty(b, m, 2, 64), int32(b)
    ),
    "conv2d": lambda n, m, b: ours.conv2d(images(b, 64, 8, n), images(64, 64, 3, 3), padding=1),
    "grouped_mm": lambda n, m, b: ours.grouped_mm(
        empty(n, 64), empty(b, 128, 64).mT, offs=int32(b)
    ),
    "swiglu_linear": lambda n, m, b: ours.swiglu_linear(empty(b, n, 512), empty(1024, 512)),
    "linear_residual": lambda n, m, b: ours.linear_residual(
        empty(n, 512), empty(256, 512), empty(n, 256)
    ),
    "rms_norm_residual": lambda n, m, b: ours.rms_norm_residual(
        empty(b, n, 512), empty(b, n, 512), empty(512), 1e-5
    ),
    "rotary_embedding": lambda n, m, b: ours.rotary_embedding(
        empty(b, n, 4, 64), empty(n, 64), empty(n, 64)
    ),
    "rotary_into_cache": _storing,
    "chunk_gated_delta_rule": _delta_rule,
}


@cache
def operators():
    return [each for each in gc.get_objects() if type(each) is replay.Replayed]


@pytest.fixture
def forget(monkeypatch):
    """Makes every operator start afresh, and trace a kind of shape at this call of it, or never."""

    def forget(calls_before_tracing=0):
        monkeypatch.setattr(tracing, "CALLS_BEFORE_TRACING", calls_before_tracing)
        for operator in operators():
            operator.forget()

    yield forget
    forget()


@pytest.fixture
def planned(catalogue, monkeypatch):
    """What each launch would have been. Nothing is compiled or run."""
    launches = []
    caller = CpuCaller()
    gpu = SimpleNamespace(description=SimpleNamespace(hardware=HARDWARE), make_current=lambda: None)
    manifest = SimpleNamespace(runnable=lambda plan, _: plan)
    runtime = SimpleNamespace(manifest=manifest, steps=tuple, binder=lambda *_: None)

    class Planning(Loaded):
        def _launch(self, prepared, _caller, _ordinal, scalars, _text, addresses, _workspace):
            self._operands(prepared, addresses, scalars)
            launches.append((prepared, scalars))

    @cache
    def kernel(name, problem, *fields):
        entrant = find_kernel(catalogue.folders, name, problem, dict(fields))
        loaded = Planning(entrant, load_settings(), lambda arrays: caller)
        loaded._code = SimpleNamespace(device=lambda _: gpu, runtime=lambda *_: runtime)
        return loaded

    monkeypatch.setattr(replay, "kernel", kernel)
    return launches


def with_gradients(call, sizes):
    result = call(*sizes)
    if result.requires_grad:
        result.backward(torch.empty_like(result))
    return result.shape, result.stride()


@pytest.mark.parametrize("name", CALLS)
def test_traces_plan_what_the_operator_does(planned, forget, name):
    rng = random.Random(name)
    lengths = [1, 2, 8, 64, 128, *rng.sample(range(1, 300), 10)]
    shapes = [(rng.choice(lengths), rng.choice(lengths), rng.randint(1, 3)) for _ in range(30)]
    outcomes = []
    for calls_before_tracing in (0, 1):
        forget(calls_before_tracing)
        planned.clear()
        outcomes.append([[with_gradients(CALLS[name], sizes) for sizes in shapes], *planned])
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize("name", CALLS)
def test_a_similar_shape_runs_none_of_the_operators_python(planned, forget, name, monkeypatch):
    forget(calls_before_tracing=1)
    with_gradients(CALLS[name], (145, 176, 3))
    monkeypatch.delattr(Loaded, "invoke")
    with_gradients(CALLS[name], (147, 176, 3))


def test_a_trace_keeps_the_checks(planned, forget):
    forget(calls_before_tracing=1)
    ours.linear(empty(20, 64), empty(32, 64))
    with pytest.raises(RuntimeError, match="input must be"):
        ours.linear(empty(21, 64), empty(32, 72))
    ours.rms_norm_residual(empty(20, 64), empty(20, 64), empty(64), 1e-5)
    rows = empty(22, 64)
    with pytest.raises(ValueError, match="shares memory"):
        ours.rms_norm_residual(rows[:-1], rows[1:], empty(64), 1e-5)
    ours.softmax(empty(1, 64).expand(20, 64), -1)
    assert ours.softmax(empty(1, 64).expand(0, 64), -1).shape == (0, 64)


def test_traced_calls_give_the_same_bits(device, forget):
    def results():
        torch.manual_seed(0)
        for tokens in (17, 18, 19):
            x = torch.randn(1, tokens, 16, device=device, dtype=torch.bfloat16)
            weight = torch.randn(16, 16, device=device, dtype=torch.bfloat16)
            yield ours.linear(x, weight)
            yield ours.softmax(x, -1)
            yield ours.scaled_dot_product_attention(x, x, x)

    forget()
    in_full = list(results())
    forget(calls_before_tracing=1)
    torch.testing.assert_close(list(results()), in_full, rtol=0, atol=0, check_stride=True)


def test_what_cannot_be_traced_does_not_hold_up_the_rest(planned, forget, monkeypatch):
    forget(calls_before_tracing=1)
    for rows in (17, 18):
        # Symbols cannot pass through torch.broadcast_shapes.
        assert ours.matmul(empty(1, rows, 64), empty(3, 64, 64)).shape == (3, rows, 64)
    ours.matmul(empty(17, 64), empty(64, 64))
    monkeypatch.delattr(Loaded, "invoke")
    ours.matmul(empty(18, 64), empty(64, 64))


def test_no_cache_keeps_a_symbol():
    @cache
    def padded(width):
        return width + -width % 8

    made = tracing.trace(lambda shape: shape[0] * padded(shape[1]), (), [(3, 20)], bool)
    assert made((), [(5, 20)]) == (None, 120)
    failed_guard, _ = made((), [(5, 30)])
    assert failed_guard is not None
    assert type(padded(20)) is int


def random_view(rng, shape):
    """A method of a tensor with this shape, and its arguments."""
    axes = range(len(shape))
    first, last = sorted(rng.choices(axes, k=2))
    sizes = [*shape, *[1] * rng.randint(0, 1)]
    rng.shuffle(sizes)
    return rng.choice(
        [
            ("permute", rng.sample(axes, len(axes))),
            ("transpose", (first, last)),
            ("flatten", (first, last)),
            ("reshape", (sizes,)),
            ("reshape", (-1, *sizes[2:])),
            ("expand", (*sizes[:1], *[rng.choice([-1, 1, 3]) if n == 1 else n for n in shape])),
            ("__getitem__", (rng.choice([None, 0]),)),
        ]
    )


def test_a_symbolic_tensors_views_have_pytorchs_strides():
    rng = random.Random(0)
    for _ in range(500):
        shape = tuple(rng.choices([1, 2, 3], k=rng.randint(1, 4)))
        order = rng.sample(range(len(shape)), len(shape))
        real = torch.empty_permuted(shape, order)
        strides = dense_strides(shape, order)
        symbolic = SymbolicTensor(shape, strides, real.dtype, real.device, 16, count())
        for _ in range(5):
            assert (symbolic.shape, symbolic.strides) == (real.shape, real.stride())
            assert symbolic.is_contiguous() == real.is_contiguous()
            if not real.ndim:
                break
            method, arguments = random_view(rng, real.shape)
            view = getattr(real, method)(*arguments)
            if view.data_ptr() != real.data_ptr():
                with pytest.raises(Untraceable):
                    getattr(symbolic, method)(*arguments)
                break
            real = view
            symbolic = getattr(symbolic, method)(*arguments)
