"""Chooses gemm/auto's closed set of variants, and rewrites variants.yaml. It needs no GPU.

Each list grows by the variant that most lowers the mean predicted time, on the H100 and the H200, as a share of
the time with every candidate. The shapes are seeded: layers of transformers of many widths, and random
GEMMs. For the linear layer, a third are the layers of kernels/gemm/models.yaml at random counts of tokens.
The held-out shapes take no part.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

import rooftile
from rooftile.build.variants import common_cards
from rooftile.files import write_whole
from rooftile.formats import Array
from rooftile.parts.gemm import cost, ranking, variants
from rooftile.parts.gemm.choices import Variant, candidates
from rooftile.parts.gemm.problem import Gemm
from rooftile.parts.gemm.views import Work, round_up
from rooftile.spec import Case

SEED = 1
HIDDEN = (768, 1024, 1280, 1536, 2048, 2560, 3072, 3584, 4096, 5120, 6144, 7168, 8192)
LAYER_SHARE = 0.7
PUBLIC_SHARE = 1 / 3
MOST_TOKENS = 16384
CARDS = [card for card in common_cards("sm_90a") if card.sm_count == 132]
HEADER = """\
# The variants with wgmma that gemm/auto may launch, by the kind of GEMM, those that add the most first.
# Beside each is the mean predicted time with the list so far, over that with every candidate.
# scripts/choose_gemm_variants.py rewrites this file.
"""


def token_count(rng: np.random.Generator) -> int:
    """Half are powers of two."""
    bits = rng.uniform(0, np.log2(MOST_TOKENS))
    return int(2 ** (round(bits) if rng.random() < 0.5 else bits))


def layer(rng: np.random.Generator) -> tuple[int, int, int]:
    """The tokens, outputs and inputs of one shard of a projection."""
    tokens = token_count(rng)
    hidden = int(rng.choice(HIDDEN))
    shards = int(rng.choice((1, 1, 2, 4, 8))) if hidden > 3072 else 1
    query = round_up(hidden // shards, 128)
    key = round_up(query // int(rng.choice((1, 4, 4, 8))), 128)
    inner = round_up(int(hidden * rng.choice((8 / 3, 3.5, 4, 5.25, 8))) // shards, 256)
    projections = [
        (query + 2 * key, hidden),
        (key, hidden),
        (hidden, query),
        (inner, hidden),
        (2 * inner, hidden),
        (hidden, inner),
    ]
    return tokens, *projections[rng.integers(len(projections))]


def random_sides(rng: np.random.Generator) -> Case:
    """Half have rows that cross 128-byte lines."""
    step = int(rng.choice((16, 128)))
    m, n, k = (int(2**bits) for bits in rng.uniform((5, 7, 7), 14))
    return {"m": m, "n": round_up(n, step), "k": round_up(k, step)}


def forward(rng: np.random.Generator) -> Case:
    if rng.random() > LAYER_SHARE:
        return random_sides(rng)
    return dict(zip("mnk", layer(rng), strict=True))


@cache
def public_layers() -> list[tuple[int, int]]:
    cases = rooftile.problem("gemm_models").cold_cases("full")
    return sorted({(case["n"], case["k"]) for case in cases})


def linear(rng: np.random.Generator) -> Case:
    if rng.random() > PUBLIC_SHARE:
        return forward(rng)
    n, k = public_layers()[rng.integers(len(public_layers()))]
    return {"m": token_count(rng), "n": n, "k": k}


def half_random(rng: np.random.Generator) -> Case:
    """Besides an input's gradient, this layout is the plain product of two matrices."""
    if rng.random() < 0.5:
        return random_sides(rng)
    return dict(zip("mkn", layer(rng), strict=True))


def weight_gradient(rng: np.random.Generator) -> Case:
    case = (
        random_sides(rng)
        if rng.random() > LAYER_SHARE
        else dict(zip("kmn", layer(rng), strict=True))
    )
    return {**case, "m": round_up(case["m"], 16)}


def batch(rng: np.random.Generator) -> Case:
    m, n, k = (2 ** int(bits) for bits in rng.integers(5, 13, 3))
    return {"batch": 2 ** int(rng.integers(1, 10)), "m": m, "n": n, "k": k}


class Recipe(NamedTuple):
    problems: tuple[str, ...]
    draw: Callable[[np.random.Generator], Case]
    size: int


# With `nt`, the linear layer has seven variants that are in no list and one for batches, which makes 48.
LISTS = {
    "nt": Recipe(("gemm_bf16",), linear, 40),
    "nn": Recipe(("gemm_bf16_nn", "gemm_f16_f32"), half_random, 33),
    "tn": Recipe(("gemm_bf16_tn",), weight_gradient, 17),
    "tt": Recipe(("gemm_bf16_tt",), weight_gradient, 14),
    "gated": Recipe(("gemm_bf16_swiglu",), forward, 24),
    "fp8": Recipe(("gemm_e4m3",), forward, 24),
    "fp8_fast": Recipe(("gemm_e4m3_fast",), forward, 32),
    "tf32_s8": Recipe(("gemm_tf32", "gemm_s8"), forward, 24),
    # These must suit every layout, and this one's tiles are the coarsest.
    "batch": Recipe(("gemm_bf16_tn",), batch, 4),
}


def shapes_of(recipe: Recipe, count: int) -> Iterator[cost.Sizes]:
    rng = np.random.default_rng(SEED)
    problems = [rooftile.problem(name) for name in recipe.problems]
    for problem in islice(cycle(problems), count):
        assert isinstance(problem, Gemm)
        yield cost.Sizes.of(Work.of(problem.with_views, recipe.draw(rng)))


def best_times(shapes: list[cost.Sizes]) -> tuple[list[Variant], Array]:
    """The candidates, and each one's best time on each shape and card. The last column is for no wgmma."""
    found = candidates(shapes[0].traits)
    columns = {variant: column for column, variant in enumerate(found)}
    places: dict[cost.Table, Array] = {}
    times = np.full((len(shapes), len(CARDS), len(found) + 1), np.inf)
    for by_card, sizes in zip(times, shapes, strict=True):
        for row, card in zip(by_card, CARDS, strict=True):
            tables = ranking.every_table(sizes.traits, card)
            constants = cost.constants_of(card.label)
            for _, table, predicted in ranking.predictions(tables, sizes, card, constants):
                if table not in places:
                    places[table] = np.array(
                        [columns.get(each.variant, -1) for each in table.choices]
                    )
                np.minimum.at(row, places[table], predicted)
    return found, times.reshape(-1, len(found) + 1)


def grown(shares: Array, start: list[int], allowed: list[int], size: int) -> list[int]:
    """The columns of `start`, and then those of `allowed` that lower the mean of the rows' least the most."""
    chosen = list(start)
    while len(chosen) < size:
        so_far = shares[:, chosen].min(1, keepdims=True)
        left = [column for column in allowed if column not in chosen]
        means = np.minimum(shares[:, left], so_far).mean(0)
        chosen.append(left[means.argmin()])
    return chosen


def choose(name: str, count: int, so_far: dict[str, list[Variant]]) -> list[tuple[Variant, float]]:
    recipe = LISTS[name]
    found, times = best_times(list(shapes_of(recipe, count)))
    shares = times / times.min(1, keepdims=True)
    given = [len(found)]
    required = [found.index(each) for each in variants.LARGEST]
    allowed = list(range(len(found)))
    if name == "batch":
        given += [found.index(each) for each in so_far["tn"] if each.kernel == "split_k"]
        required = required[:1]
        allowed = [column for column in allowed if found[column].kernel == "persistent"]
    start = given + required
    size = len(given) + recipe.size
    chosen = grown(shares, start, allowed, size)
    # An early pick may add little once the later ones are there, so each is picked again.
    for column in chosen[len(start) :]:
        chosen = grown(shares, [each for each in chosen if each != column], allowed, size)
    chosen = grown(shares, start, chosen[len(start) :], size)
    return [
        (found[chosen[place]], shares[:, chosen[: place + 1]].min(1).mean())
        for place in range(len(given), size)
    ]


def main(shapes: int = 2000, output: Path = variants.VARIANTS_FILE) -> None:
    lists: dict[str, list[Variant]] = {}
    text = HEADER
    for name in LISTS:
        chosen = choose(name, shapes, lists)
        lists[name] = [variant for variant, _ in chosen]
        text += f"{name}:\n"
        text += "".join(f"  - {variant} # {share:.4f}\n" for variant, share in chosen)
        print(f"{name}: {len(chosen)} variants take {chosen[-1][1]:.4f} of the time with all")
    write_whole(output, text)


if __name__ == "__main__":
    typer.run(main)
