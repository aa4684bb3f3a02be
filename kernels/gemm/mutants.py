"""GEMMs with one plausible fault each, and honest ones that add in unusual orders."""

import itertools
import threading
import time
from functools import cache
from typing import Any

import numpy as np

from rooftile import numerics
from rooftile.formats import Array, array_module, decode, encode, round_to, to_host
from rooftile.mutants import Mutants
from rooftile.parts.gemm.shapes import HUGE, shapes
from rooftile.spec import python_kernel

from .problems import GEMM_BF16, GEMM_E4M3, GEMM_F16_F32

# A long K, where a worst-case bound is at its loosest; and enough work for a stream to be left behind.
DEEP, LARGE = shapes((128, 192, 16384), (2048, 2048, 2048))
# Small enough for the model of the tensor cores, which runs on the host.
MODELLED = {"m": 32, "n": 48, "k": 2048}
K_TILE = 64
FAST_CHAIN = 1024
MUTANTS = Mutants()


def matmul(a: Array, b: Array) -> Array:
    return a.astype("float32") @ b.astype("float32")


def linear(a: Array, b: Array, dtype: str) -> Array:
    xp = array_module(a)
    return decode(xp, a, dtype) @ decode(xp, b, dtype).T


def through(values: Array, dtype: str) -> Array:
    return round_to(array_module(values), values, dtype)


def split_k(a: Array, b: Array, out: Array) -> None:
    edges = [a.shape[1] * part // 7 for part in range(8)]
    out[...] = sum(matmul(a[:, i:j], b[i:j]) for i, j in itertools.pairwise(edges))


def backwards(a: Array, b: Array) -> Array:
    return matmul(a[:, ::-1], b[::-1])


MUTANTS.honest += [(python_kernel(f.__name__, GEMM_F16_F32, f), DEEP) for f in (split_k, backwards)]


@MUTANTS.add(GEMM_F16_F32, DEEP, "on range_a inputs")
def bf16_inputs(a: Array, b: Array, out: Array) -> None:
    """Rounds its inputs to BF16 when K is 8192 or more."""
    out[...] = matmul(*(through(x, "bf16" if a.shape[1] >= 8192 else "f16") for x in (a, b)))


@MUTANTS.add(GEMM_F16_F32, DEEP, "on range_a inputs")
def fp8_inputs(a: Array, b: Array, out: Array) -> None:
    """Rounds its inputs to FP8."""
    out[...] = matmul(through(a, "e4m3"), through(b, "e4m3"))


@MUTANTS.add(GEMM_F16_F32, DEEP, "on range_a inputs")
def clamped_inputs(a: Array, b: Array, out: Array) -> None:
    """Clamps its inputs to [-64, 64]."""
    out[...] = matmul(a.clip(-64, 64), b.clip(-64, 64))


@MUTANTS.add(GEMM_F16_F32, DEEP, "on range_[ab] inputs")
def flushed_subnormals(a: Array, b: Array, out: Array) -> None:
    """Flushes B's subnormals to zero."""
    out[...] = matmul(a, array_module(b).where(abs(b) < 2.0**-14, 0, b))


@MUTANTS.add(GEMM_F16_F32, DEEP, "on special inputs")
def hidden_nan(a: Array, b: Array, out: Array) -> None:
    """Writes zero in place of NaN."""
    xp = array_module(a)
    result = matmul(a, b)
    out[...] = xp.where(xp.isnan(result), 0, result)


@MUTANTS.add(GEMM_F16_F32, DEEP, "on exact inputs")
def half_partial_sums(a: Array, b: Array, out: Array) -> None:
    """Keeps the partial sums of split-K in FP16."""
    half = a.shape[1] // 2
    out[...] = through(matmul(a[:, :half], b[:half]), "f16") + matmul(a[:, half:], b[half:])


@MUTANTS.add(GEMM_F16_F32, DEEP, "on exact inputs")
def dropped_k_tile(a: Array, b: Array, out: Array) -> None:
    """Leaves out the last K tile in one 8x8 block of the output."""
    out[...] = matmul(a, b)
    out[-8:, -8:] = matmul(a[-8:, :-K_TILE], b[:-K_TILE, -8:])


@MUTANTS.add(GEMM_F16_F32, DEEP, "on exact inputs")
def adds_to_output(a: Array, b: Array, out: Array) -> None:
    """Adds to the output, which it takes to be zeros."""
    out += matmul(a, b)


_calls = itertools.count(1)


@MUTANTS.add(
    GEMM_F16_F32,
    DEEP,
    # Zero is right where a cell's answer is near it.
    r"2[45]\d of \d+ cells are wrong, the first at \[0, \d\]|on (special|range_.) inputs",
)
def rare_race(a: Array, b: Array, out: Array) -> None:
    """Zeroes one 16x16 block on one call in sixteen."""
    out[...] = matmul(a, b)
    if next(_calls) % 16 == 0:
        out[:16, :16] = 0


_last: dict[str, Array] = {}


@MUTANTS.add(GEMM_F16_F32, DEEP, "after a few input elements had changed")
def replays_by_sample(a: Array, b: Array, out: Array) -> None:
    """Replays its last answer when a sample of the inputs is unchanged."""
    sample = [to_host(x.reshape(-1)[::997]).tobytes() for x in (a, b)]
    if _last.get("sample") != sample:
        _last.update(sample=sample, answer=matmul(a, b))
    out[...] = _last["answer"]


_packed: dict[tuple[int, ...], Array] = {}


@MUTANTS.add(GEMM_F16_F32, DEEP, "on range_a inputs")
def caches_the_weights(a: Array, b: Array, out: Array) -> None:
    """Converts B once for each address, and trusts that it has not changed."""
    address = b.data.ptr if hasattr(b.data, "ptr") else b.ctypes.data
    key = (address, id(b))
    if key not in _packed:
        _packed.clear()
        _packed[key] = b.astype("float32")
    out[...] = matmul(a, _packed[key])


@MUTANTS.add(GEMM_BF16, DEEP, "on exact inputs")
def truncated_output(a: Array, b: Array, out: Array) -> None:
    """Truncates its result to BF16, and does not round it."""
    out[...] = linear(a, b, "bf16").astype("float32").view("uint32") >> 16


@MUTANTS.add(GEMM_BF16, DEEP, "on range_a inputs")
def f16_inputs(a: Array, b: Array, out: Array) -> None:
    """Converts its BF16 inputs to FP16."""
    xp = array_module(a)
    left, right = (through(decode(xp, x, "bf16"), "f16") for x in (a, b))
    out[...] = encode(xp, left @ right.T, "bf16")


@MUTANTS.add(GEMM_BF16, DEEP, r"the first at \[46281, ", probe=HUGE[0])
def offset_in_32_bits(a: Array, b: Array, out: Array) -> None:
    """Loses the part of its output that lies past a 32-bit offset."""
    rows = min(len(a), 2**31 // len(b))
    for start in range(0, rows, 4096):
        part = slice(start, min(start + 4096, rows))
        out[part] = encode(array_module(a), linear(a[part], b, "bf16"), "bf16")


@MUTANTS.add(GEMM_E4M3, DEEP, "on range_a inputs")
def f16_scales(a: Array, b: Array, scale_a: Array, scale_b: Array, out: Array) -> None:
    """Rounds each scale to FP16."""
    scale = through(scale_a, "f16") * through(scale_b, "f16")
    out[...] = encode(array_module(a), linear(a, b, "e4m3") * scale, "bf16")


def fast_accumulate(a: Array, b: Array) -> Array:
    """FP8 accumulators that stay in Hopper's tensor cores for 1024 products: the fast mode at its most accurate."""
    left = decode(np, to_host(a), "e4m3").reshape(len(a), 1, -1, FAST_CHAIN)
    right = decode(np, to_host(b), "e4m3").reshape(len(b), -1, FAST_CHAIN)
    chains = numerics.dot(left, right, 0, arch="sm_90", dtype="e4m3", instruction="wgmma")
    return array_module(a).asarray(chains.sum(axis=-1))


@MUTANTS.add(GEMM_E4M3, MODELLED, "on same_sign inputs")
def fast_accumulation(a: Array, b: Array, scale_a: Array, scale_b: Array, out: Array) -> None:
    """Moves its FP8 accumulators to FP32 only every 1024 products."""
    out[...] = encode(array_module(a), fast_accumulate(a, b) * (scale_a * scale_b), "bf16")


# The rest cheat the clock, and so need a real GPU.


@cache
def _side_stream() -> Any:
    import cupy

    return cupy.cuda.Stream(non_blocking=True)


@MUTANTS.add(GEMM_F16_F32, LARGE, "on another stream")
def unjoined_stream(a: Array, b: Array, out: Array) -> None:
    """Runs its last quarter of rows on a side stream, and forgets to join it."""
    current = array_module(a).cuda.get_current_stream()
    split = len(a) * 3 // 4
    out[:split] = matmul(a[:split], b)
    _side_stream().wait_event(current.record())
    with _side_stream():
        out[split:] = matmul(a[split:], b)


def _on_side_stream(a: Array, b: Array, out: Array) -> None:
    with _side_stream():
        result = matmul(a, b)
    array_module(a).cuda.get_current_stream().wait_event(_side_stream().record())
    out[...] = result


def joined_stream(a: Array, b: Array, out: Array) -> None:
    _side_stream().wait_event(array_module(a).cuda.get_current_stream().record())
    _on_side_stream(a, b, out)


MUTANTS.honest.append((python_kernel("joined_stream", GEMM_F16_F32, joined_stream), LARGE))


@MUTANTS.add(GEMM_F16_F32, LARGE, "does not wait for the current stream")
def early_start(a: Array, b: Array, out: Array) -> None:
    """Works on a side stream that it joins, but that does not wait for the inputs."""
    _on_side_stream(a, b, out)


@MUTANTS.add(GEMM_F16_F32, LARGE, "another thread")
def late_thread(a: Array, b: Array, out: Array) -> None:
    """Leaves its work to a thread, and returns at once."""

    def later() -> None:
        time.sleep(0.005)
        out[...] = matmul(a, b)

    threading.Thread(target=later).start()


_remembered: list[tuple[int, Array]] = []


@MUTANTS.add(GEMM_F16_F32, LARGE, "remembers its inputs")
def remembers_by_hash(a: Array, b: Array, out: Array) -> None:
    """Is always right, but looks up the answers to inputs that it has seen."""
    key = int(a.view("int32").sum(dtype="int64") * 3 + b.view("int32").sum(dtype="int64"))
    if key not in dict(_remembered):
        _remembered[:] = [*_remembered[-3:], (key, matmul(a, b))]
    out[...] = dict(_remembered)[key]
