"""Strategies of gemm/auto on small, ragged cases. CI emulates them, and tests/gpu runs them."""

from conftest import ROOT

from rooftile.catalogue.families import Catalogue

CATALOGUE = Catalogue([ROOT / "kernels"])

from rooftile.parts.gemm import choices, cost, plans, rule, views  # noqa: E402, F401
from rooftile.parts.gemm.problem import by_gradients, by_values  # noqa: E402

KERNELS = {k.problem.name[5:]: k for k in CATALOGUE.families["gemm"].kernels if k.name == "auto"}
GEMMS = {name: kernel.takes or kernel.problem for name, kernel in KERNELS.items()}


def sized(m, n, k, **more):
    return {"m": m, "n": n, "k": k, **more}


def strategy(kernel, *sizes, tail=None, **fields):
    """`tail` is the axis, the cut, and split_k's sizes."""
    rest = (choices.Choice("split_k", *tail[2:]), *tail[:2]) if tail else ()
    return plans.Strategy(choices.Choice(kernel, *sizes, **fields), *rest)


VIEWS = {"a_offset": 1, "b_stride0": 1, "b_stride1": 96, "out_stride0": 99, "out_offset": 3}
CASES = {
    "tiny": ("bf16", sized(5, 9, 3), strategy("direct")),
    "no K": ("bf16_bias", sized(5, 9, 0), strategy("direct")),
    "direct on views": ("bf16", sized(9, 88, 70, **VIEWS), strategy("direct")),
    "direct gated": ("bf16_swiglu", sized(5, 9, 70), strategy("direct")),
    "direct INT8": ("s8", sized(5, 9, 300, batch=2), strategy("direct")),
    "few rows": ("f16_bias", sized(7, 41, 328, batch=2), strategy("few_rows", 8, 16, 2)),
    "few rows gated": ("bf16_swiglu", sized(13, 43, 328), strategy("few_rows", 16, 16, 4)),
    "swapped in a cluster": (
        "bf16",
        sized(13, 130, 1528),
        strategy("split_k", 64, 16, 3, swapped=True),
    ),
    "swapped on views": (
        "bf16",
        sized(13, 88, 200, **VIEWS),
        strategy("split_k", 64, 16, swapped=True),
    ),
    "swapped N-major": ("f16_f32", sized(70, 100, 200), strategy("split_k", 128, 80, swapped=True)),
    "swapped gated": (
        "bf16_swiglu",
        sized(21, 100, 328),
        strategy("split_k", 128, 24, 2, swapped=True),
    ),
    "multicast both ways, past the edge": (
        "bf16",
        sized(300, 100, 1096),
        strategy("split_k", 128, 40, down=2, across=2),
    ),
    "multicast and split": (
        "bf16_bias",
        sized(200, 300, 1720),
        strategy("split_k", 128, 200, 2, swapped=True, down=2),
    ),
    "multicast among four, N-major": (
        "f16_f32",
        sized(70, 200, 840),
        strategy("split_k", 128, 24, swapped=True, across=4),
    ),
    "sliced batch": ("bf16", sized(70, 50, 528, batch=2), strategy("split_k", 128, 48, slices=3)),
    "sliced gated": ("bf16_swiglu", sized(70, 100, 328), strategy("split_k", 64, 48, slices=2)),
    "sliced INT8": ("s8", sized(70, 100, 700), strategy("split_k", 64, 240, slices=2)),
    "three consumers": ("bf16_bias_gelu", sized(200, 152, 400), strategy("split_k", 192, 144)),
    "exact GELU": ("bf16_bias_exact_gelu", sized(70, 104, 136), strategy("split_k", 128, 56)),
    "four consumers": ("bf16_bias", sized(300, 104, 136), strategy("split_k", 256, 56)),
    "rounded and swapped": (
        "f16_bias",
        sized(50, 200, 136),
        strategy("split_k", 128, 40, swapped=True),
    ),
    "shared A": (
        "bf16_tn",
        sized(70, 100, 200, batch=2, shared_a=1),
        strategy("split_k", 128, 64, 2),
    ),
    "split TF32": ("tf32", sized(40, 100, 400), strategy("split_k", 128, 32, 4, swapped=True)),
    "split fast FP8": ("e4m3_fast", sized(70, 100, 2700), strategy("split_k", 128, 112, 2)),
    "split FP32 sums": (
        "e4m3_fp32_sums",
        sized(40, 100, 2700),
        strategy("split_k", 128, 48, swapped=True),
    ),
    "one wave, odd": ("bf16_bias_relu", sized(100, 77, 201), strategy("persistent", 128, 64)),
    "copies of an odd batch, in and out": (
        "f16_nn",
        sized(37, 45, 77, batch=3, b_offset=3, out_offset=5),
        strategy("persistent", 128, 256),
    ),
    "skewed rows of every alignment": (
        "bf16_batched",
        by_values(2, 141, 72, 331),
        strategy("skewed", 128, 64),
    ),
    "skewed and transposed": (
        "bf16_batched",
        by_gradients(2, 141, 72, 331),
        strategy("skewed", 128, 64),
    ),
    "skewed and wide": ("f16_batched", by_values(2, 141, 136, 203), strategy("skewed", 128, 128)),
    "skewed, transposed and wide": (
        "bf16_batched",
        by_gradients(1, 141, 120, 203),
        strategy("skewed", 128, 128),
    ),
    "skewed, with the operands exchanged": (
        "bf16_batched",
        by_values(2, 5, 141, 139),
        strategy("skewed", 128, 64),
    ),
    "skewed, exchanged, with one row and B along K": (
        "f16_batched",
        sized(1, 141, 75, batch=2, shared_b=1, a_stride0=80, out_stride0=150),
        strategy("skewed", 128, 64),
    ),
    "skewed, on a lone row of B with an odd pitch": (
        "bf16_batched",
        sized(41, 16, 1, batch=2, a_stride1=3, b_stride0=24, b_stride1=1, b_stride2=17),
        strategy("skewed", 128, 64),
    ),
    "mma on a lone row with an odd pitch": (
        "bf16",
        sized(1, 24, 72, batch=2, a_stride0=80, a_stride1=75),
        strategy("mma", 64, 64),
    ),
    "shallow": ("bf16_bias", sized(77, 136, 24), strategy("shallow", 64, 32)),
    "shallow, with a ragged K and B along N": (
        "f16_batched",
        by_values(3, 41, 72, 11),
        strategy("shallow", 64, 32),
    ),
    "unaligned": ("bf16_batched", by_values(2, 19, 40, 50), strategy("unaligned", 16, 32)),
    "unaligned, with several turns of K and an odd output": (
        "f16_batched",
        by_gradients(1, 3, 5, 549),
        strategy("unaligned", 16, 32),
    ),
    "few rows, in four tiles a block": ("bf16", sized(3, 88, 80), strategy("few_rows", 8, 16, 2)),
    "few rows, in two tiles a block": (
        "bf16_swiglu",
        sized(9, 24, 200),
        strategy("few_rows", 16, 16, 4),
    ),
    "odd rows": ("bf16_bias", sized(270, 67, 72), strategy("odd_rows", 128, 256)),
    "odd rows of a batch, wider than a tile": (
        "f16_batched",
        by_gradients(2, 24, 259, 16),
        strategy("odd_rows", 128, 256),
    ),
    "narrow": ("bf16_batched", by_gradients(3, 200, 16, 75), strategy("narrow", 64, 16)),
    "narrow, in two of the wider tiles": (
        "f16_batched",
        by_gradients(2, 72, 56, 40),
        strategy("narrow", 64, 32),
    ),
    "weighted sum": ("bf16_batched", by_values(3, 2, 72, 301), strategy("weighted_sum", 1, 64)),
    "weighted sum of a transposed A": (
        "f16_batched",
        by_gradients(2, 3, 8, 5),
        strategy("weighted_sum", 1, 64),
    ),
    "skewed, padded and shared, with a copy of B": (
        "f16_batched",
        by_values(2, 37, 45, 70) | {"shared_a": 1, "a_stride0": 74, "out_offset": 1},
        strategy("skewed", 128, 64),
    ),
    "waves gated": ("bf16_swiglu", sized(300, 264, 520), strategy("persistent", 128, 256, 2)),
    "waves of a batch": (
        "bf16_tt",
        sized(136, 264, 520, batch=2),
        strategy("persistent", 128, 256, 2),
    ),
    "waves N-major": ("f16_nn", sized(400, 392, 136), strategy("persistent", 128, 192, 2)),
    "an odd row of tiles, N-major": (
        "f16_f32",
        sized(85, 600, 136),
        strategy("persistent", 128, 192, 2),
    ),
    "one tile with a bias, in quarters": (
        "bf16_bias",
        sized(200, 440, 520),
        strategy("persistent", 128, 256, one_tile=True),
    ),
    "one tile with no bias": (
        "bf16",
        sized(70, 72, 136),
        strategy("persistent", 64, 64, one_tile=True),
    ),
    "waves with a bias, in quarters": (
        "bf16_bias",
        sized(300, 520, 520),
        strategy("persistent", 128, 256, 2),
    ),
    "sliced with a bias": ("bf16_bias", sized(70, 50, 528), strategy("split_k", 64, 128, slices=2)),
    "paced waves": ("bf16", sized(190, 192, 4096), strategy("persistent", 64, 64)),
    "waves padded": ("bf16_strided", sized(300, 264, 72), strategy("persistent", 128, 128, 2)),
    "waves INT8": ("s8", sized(400, 264, 1040), strategy("persistent", 128, 256, 2)),
    "waves row scales": ("e4m3_rowwise", sized(400, 264, 144), strategy("persistent", 128, 256, 2)),
    "waves fast row scales": (
        "e4m3_rowwise_fast",
        sized(400, 264, 144),
        strategy("persistent", 128, 256, 2),
    ),
    "split row scales": ("e4m3_rowwise", sized(70, 100, 2700), strategy("split_k", 128, 112, 2)),
    "sliced FP8": ("e4m3", sized(70, 100, 2700), strategy("split_k", 128, 112, slices=2)),
    "waves FP32 sums": (
        "e4m3_fp32_sums",
        sized(400, 264, 400),
        strategy("persistent", 128, 256, 2),
    ),
    "waves with a matrix added": (
        "bf16_alpha_beta",
        sized(300, 424, 200),
        strategy("persistent", 128, 208),
    ),
    "waves with a residual": (
        "bf16_bias_residual",
        sized(300, 264, 72),
        strategy("persistent", 128, 128),
    ),
    "tail with a residual": (
        "bf16_bias_residual",
        sized(140, 312, 72, residual_stride0=315),
        strategy("persistent", 128, 256, tail=(2, 256, 64, 32)),
    ),
    "waves of a fine width": ("bf16_bias", sized(400, 520, 200), strategy("persistent", 128, 208)),
    "tail of columns": (
        "bf16_alpha_beta",
        sized(140, 600, 200, c_stride0=611),
        strategy("persistent", 128, 256, 2, tail=(2, 512, 64, 32, 1, 2)),
    ),
    "tail of rows": (
        "bf16_swiglu",
        sized(300, 300, 200),
        strategy("persistent", 128, 256, 2, tail=(1, 256, 128, 24, 2, 1, True)),
    ),
    "joined, direct": (
        "bf16_joined3",
        sized(5, 9, 70, n0=2, n1=3, b1_offset=1),
        strategy("direct"),
    ),
    "joined, few rows": (
        "bf16_joined3_constant_b",
        sized(7, 201, 328, n0=128, n1=64, b1_stride0=336),
        strategy("few_rows", 8, 16, 4),
    ),
    "joined and swapped": (
        "bf16_joined3_constant_b",
        sized(13, 200, 1096, n0=64, n1=128),
        strategy("split_k", 64, 16, 2, swapped=True),
    ),
    "joined waves": (
        "bf16_joined2_constant_b",
        sized(300, 328, 328, n0=128),
        strategy("persistent", 128, 256, 2),
    ),
    "joined by a copy": (
        "bf16_joined2_constant_b",
        sized(70, 100, 72, n0=37),
        strategy("split_k", 128, 112, 2),
    ),
    "gates apart, direct": (
        "bf16_joined2_swiglu",
        sized(5, 9, 70, b0_offset=1, b1_stride0=1, b1_stride1=11),
        strategy("direct"),
    ),
    "gates apart, few rows": (
        "bf16_joined2_swiglu_constant_b",
        sized(13, 43, 328, b1_stride0=336),
        strategy("few_rows", 16, 16, 4),
    ),
    "gates apart and swapped": (
        "bf16_joined2_swiglu_constant_b",
        sized(21, 101, 328, b1_stride0=336),
        strategy("split_k", 128, 24, 2, swapped=True),
    ),
    "gates apart, sliced and multicast": (
        "bf16_joined2_swiglu",
        sized(70, 100, 520),
        strategy("split_k", 64, 48, slices=2, down=2),
    ),
    "gates apart, waves and a tail": (
        "bf16_joined2_swiglu_constant_b",
        sized(300, 300, 520),
        strategy("persistent", 128, 256, 2, tail=(2, 256, 128, 24, 2, 1, True)),
    ),
    "gates apart, ragged waves": (
        "bf16_joined2_swiglu",
        sized(300, 200, 136),
        strategy("persistent", 128, 160, 2),
    ),
    "gates apart, by a copy": (
        "bf16_joined2_swiglu_constant_b",
        sized(70, 100, 328, b1_offset=1),
        strategy("split_k", 64, 48, slices=2),
    ),
    "mma gates apart": (
        "bf16_joined2_swiglu",
        sized(70, 131, 200, b0_stride0=208),
        strategy("mma", 64, 64, slices=2),
    ),
    "constant and multicast": (
        "bf16_constant_b",
        sized(130, 70, 1096),
        strategy("split_k", 128, 40, down=2, across=2),
    ),
    "mma joined": ("bf16_joined2", sized(70, 131, 200, n0=64), strategy("mma", 64, 64)),
    "mma sliced": ("bf16_bias_silu", sized(70, 131, 201), strategy("mma", 64, 64, slices=2)),
    "mma gated": ("bf16_swiglu", sized(140, 131, 401), strategy("mma", 128, 256)),
    "mma transposed": ("f16_tn", sized(141, 131, 201, batch=2), strategy("mma", 128, 128)),
}


def planned(name, hardware):
    """A case's problem, sizes and plan."""
    problem, case, how = CASES[name]
    work = views.Work.of(GEMMS[problem], case)
    if "exchanged" in name:
        work = work.exchanged
    # The ladder's problems have neither views nor batches.
    graded = KERNELS[problem].problem if len(case) == 3 else GEMMS[problem]
    return graded, case, plans.plan_of(work, how, hardware)
