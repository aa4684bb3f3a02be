"""The gated delta rule's test inputs. Each dataset takes away something that hides faults in random ones."""

import numpy as np

from rooftile import datasets
from rooftile.formats import Array, ArrayModule, Rng
from rooftile.spec.problem import Shape

from .recurrence import inverse_norm

DATASETS = ("no_decay", "underflow", "repeated_keys", "beta_0_and_1", "scaled", "nan", "random")
# Round a chunk's edge, and empty.
_EDGE_LENGTHS = (65, 63, 0, 1, 64, 129, 127, 128)


def packed_starts(sequences: int, tokens: int) -> list[int]:
    """The last sequence has all the tokens that the others leave."""
    starts = [0]
    for index in range(sequences - 1):
        starts.append(min(tokens, starts[-1] + _EDGE_LENGTHS[index % len(_EDGE_LENGTHS)]))
    return [*starts, tokens]


def vectors(xp: ArrayModule, rng: Rng, shape: Shape, dataset: str, *, is_unit: bool) -> Array:
    """Queries or keys. Those that the kernel does not normalise must not be long, or the state diverges."""
    x = rng.standard_normal(shape)
    batch, length, heads, _ = shape
    if dataset == "repeated_keys":
        # The first head has one key throughout, the second two, and so on.
        host = datasets.host_generator(rng)
        for head in range(heads):
            chosen = host.integers(min(length, head + 1), size=length)
            x[:, :, head] = x[:, xp.asarray(chosen), head]
    if is_unit:
        x *= inverse_norm(x)
    if dataset == "scaled":
        choice = rng.random((batch, length, heads, 1))
        largest_exponent = 0 if is_unit else 3
        x *= xp.where(choice < 0.02, 0, 2 ** (largest_exponent - 6 * rng.random(choice.shape)))
    return x


def gates(xp: ArrayModule, rng: Rng, shape: Shape, dataset: str) -> Array:
    """As in a trained model, some heads forget within a few tokens and others within a thousand."""
    if dataset in ("no_decay", "repeated_keys"):
        return xp.zeros(shape)
    rates = xp.asarray(np.geomspace(1e-3, 1, shape[-1])) if shape[-1] > 1 else 0.01
    g = -rates * xp.log1p(xp.exp(rng.standard_normal(shape)))
    if dataset == "underflow":
        choice = rng.random(shape)
        g = xp.where(choice < 0.2, -120 * rng.random(shape), g)
        g = xp.where(choice < 0.02, -xp.inf, g)
    return g


def betas(xp: ArrayModule, rng: Rng, shape: Shape, dataset: str) -> Array:
    beta = 1 / (1 + xp.exp(rng.standard_normal(shape)))
    if dataset == "no_decay":
        # Writes erase too. With weak ones, the first head remembers its whole sequence.
        beta[..., 0] *= min(1, 64 / shape[1])
    if dataset == "repeated_keys":
        beta[..., ::2] = 1
    if dataset == "beta_0_and_1":
        beta = xp.rint(beta)
        # This head only carries its initial state, which must keep FP32's precision.
        beta[..., 0] = 0
    return beta
