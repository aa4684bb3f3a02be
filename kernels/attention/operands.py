"""Q, K and V for each dataset, as (seqlen, heads, head_dim) or with a batch axis before those.

On normal values a long row's output averages to nearly nothing, and its weights are nearly equal. The
other datasets make single keys matter.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rooftile import datasets
from rooftile.formats import Array, ArrayModule, decode, encode, random_multiples
from rooftile.spec.problem import Shape

DATASETS = ("peaked", "rising", "range", "huge", "special", "huge_values", "nan_keys", "random")
# The spread of the scaled scores, where a few keys take most of a row's weight.
PEAKED_SPREAD = 5.0
# How far the scaled scores rise along an even query's row, and fall along an odd one's.
RISE = 96.0
# Enough to send the lazy maximum down its slow path, in either type.
JUMP = 32.0
# By type, the powers of two that an element of the head may be moved by.
RANGE_EXPONENTS = {"f16": 7, "bf16": 50}
# By type, the size of q's and k's elements in the dataset `huge`.
HUGE_INPUT = {"f16": 2.0**14, "bf16": 2.0**30}
# Two such values overflow an FP32 sum.
HUGE_VALUE = 2.0**127
# By dataset, a cap that the scaled scores reach. The timed one is Gemma 2's, which they do not.
CAPS = {"peaked": 6.5, "rising": 50.0, "huge": 30.0, "random": 50.0}
USUAL_CAP = 1.5
# From a row's log-sum-exp to the sink of each head in turn. The last overflows if it is not in the maximum.
SINK_OFFSETS = (0.0, -3.0, -np.inf, 4.0, -40.0, 120.0)


def scale_of(head_size: int, dataset: str) -> float:
    # With huge scores it is no power of two, so that scaling one rounds.
    factor = {"peaked": PEAKED_SPREAD, "huge": 1.1}.get(dataset, 1)
    return float(np.float32(factor * head_size**-0.5))


def operands(
    xp: ArrayModule, rng: Any, shapes: Sequence[Shape], dtype: str, dataset: str, jumps: int = 0
) -> dict[str, Array]:
    """`shapes` are those of q, k and v. Along a timed row the scores rise by JUMP, `jumps` times."""
    q_shape, k_shape, v_shape = shapes

    def draw(shape: Shape, kind: str = "random") -> Array:
        return datasets.draw(xp, rng, shape, dtype, kind)

    def times(array: Array, factors: Array) -> Array:
        return encode(xp, decode(xp, array, dtype) * xp.asarray(factors), dtype)

    host = datasets.host_generator(rng)
    head_size = q_shape[-1]
    kinds_of_v = {"peaked": "outliers", "rising": "same_sign", "huge_values": "same_sign"}
    v = draw(v_shape, kinds_of_v.get(dataset, "random"))
    if dataset == "huge_values":
        # In the last head alone, since a kernel may be slow on them.
        v[..., -1, :] = times(v[..., -1, :], HUGE_VALUE)
    if dataset == "huge":
        # The scores are exact, and so far apart that a row's weight goes to its ties alone.
        size = HUGE_INPUT[dtype]
        q = random_multiples(xp, rng, q_shape, dtype, size, size)
        k = random_multiples(xp, rng, k_shape, dtype, size, size)
        return {"q": q, "k": k, "v": v}
    q = draw(q_shape, "special" if dataset == "special" else "random")
    k = draw(k_shape)
    if dataset == "special":
        # An infinite score gives NaN or not, as the order of the keys decides.
        q = times(q, xp.where(xp.isinf(decode(xp, q, dtype)), np.nan, 1.0))
    if dataset == "rising" or (dataset == "random" and jumps):
        signs = np.where(np.arange(q_shape[-3]) % 2 == 0, 1.0, -1.0)
        ramp = np.linspace(0, RISE, k_shape[-3])
        if dataset == "random":
            ramp = JUMP * np.floor(np.linspace(0, jumps + 1, k_shape[-3], endpoint=False))
        q[..., 0] = xp.asarray(encode(np, signs * head_size**0.5, dtype))[:, None]
        k[..., 0] = xp.asarray(encode(np, ramp, dtype))[:, None]
    if dataset == "range":
        most = RANGE_EXPONENTS[dtype]
        powers = 2.0 ** datasets.spread_exponents(host, head_size, -most, most)
        q = times(q, powers)
        k = times(k, 1 / powers)
        v = times(v, np.resize(powers, v_shape[-1]))
    return {"q": q, "k": k, "v": v}


def slopes(host: np.random.Generator, shape: Shape, dataset: str) -> Array:
    """ALiBi's, on the host. Unless they are timed, each sequence has its own."""
    heads = shape[1]
    usual = 2.0 ** (-8 * np.arange(1, heads + 1) / heads)
    factors = np.ones(shape) if dataset == "random" else host.uniform(0.5, 2, shape)
    return (usual * factors).astype(np.float32)


def sinks(host: np.random.Generator, heads: int, keys: int, dataset: str) -> Array:
    """On the host. The datasets start at different offsets, so that even one head meets most of them."""
    lse = math.log(1 + keys)
    if dataset == "peaked":
        lse = PEAKED_SPREAD * math.sqrt(lse)
    values = lse + host.normal(size=heads)
    if dataset == "random":
        return (values - 2).astype(np.float32)
    first = {"rising": 5, "range": 2, "special": 3, "huge_values": 4}.get(dataset, 0)
    offsets = np.resize(np.roll(SINK_OFFSETS, -first), heads)
    if dataset.startswith("nan_"):
        # The gradient of a sink that does not exist may be NaN or zero, beside a NaN row.
        offsets[np.isinf(offsets)] = 0
    return (values + offsets).astype(np.float32)
