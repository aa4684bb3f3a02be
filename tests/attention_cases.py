"""Attention's kernels on small, ragged cases. CI emulates them, and tests/gpu runs them."""

from dataclasses import replace
from functools import partial

import rooftile

rooftile.problem("attention_fwd_bf16")  # makes its family importable

from rooftile_kernels.attention import rule  # noqa: E402
from rooftile_kernels.attention.cases import sized  # noqa: E402
from rooftile_kernels.attention.forward import launches  # noqa: E402
from rooftile_kernels.attention.problems import BACKWARD, PROBLEMS  # noqa: E402
from rooftile_kernels.attention.work import MASK_TYPES  # noqa: E402

DETERMINISTIC, _ = rule.BACKWARD_STEPS["deterministic"]
STEPS = rule.LADDER | {
    "backward": rule.backward,
    "deterministic": DETERMINISTIC,
    "auto": rule.auto,
}
HEADS_APART = {"q_stride1": 40, "q_stride2": 8000, "out_stride1": 40, "out_stride2": 8000}


def tiled(queries, keys, q_stages=1, stages=2):
    return partial(launches.specialised, tile=launches.Tile(queries, keys, q_stages, stages))


# Each has a problem, a case, a step of the ladder, and the count of SMs.
CASES = {
    "mma": ("fwd_f16_causal", sized(2, 140, 100, 2, 1, 40), "mma", 2),
    "mma in a window": ("fwd_bf16_window", sized(1, 130, 200, 1, 1, 256), "mma", 2),
    "mma packed": ("fwd_bf16_packed", sized(4, 200, 150, 1, 1, 64), "mma", 2),
    "no key": ("fwd_f16_causal", sized(1, 40, 0, 1, 1, 64), "auto", 2),
    "unspecialised": ("fwd_bf16", sized(1, 130, 390, 1, 1, 64), "wgmma_tma", 2),
    "unspecialised, Q in registers": ("fwd_bf16", sized(1, 70, 140, 1, 1, 128), "wgmma_tma", 2),
    "no overlap": ("fwd_bf16_causal", sized(1, 130, 390, 1, 1, 64), "specialised", 2),
    "three consumers": (
        "fwd_f16",
        {**sized(1, 200, 270, 2, 1, 40), **HEADS_APART},
        tiled(192, 128, 2, 4),
        1,
    ),
    "four consumers, some idle": (
        "fwd_bf16_causal",
        sized(1, 330, 400, 2, 1, 64),
        tiled(256, 64, 2, 3),
        1,
    ),
    "widest blocks": ("fwd_bf16", sized(1, 100, 530, 1, 1, 128), tiled(128, 176), 2),
    "largest head": ("fwd_bf16", sized(1, 100, 170, 1, 1, 256), tiled(128, 80), 2),
    "unseen rows": ("fwd_bf16_causal", sized(1, 400, 140, 2, 1, 64), tiled(128, 128), 2),
    "chained tiles": ("fwd_bf16_causal", sized(2, 400, 330, 1, 1, 128), tiled(128, 128, 2, 2), 1),
    "heads of 96": ("fwd_bf16_causal", sized(1, 200, 270, 2, 1, 88), "auto", 1),
    "blocks of 80": ("fwd_bf16_causal", sized(5, 77, 77, 1, 1, 64), tiled(128, 80, 4, 6), 1),
    "top left": ("fwd_bf16_causal_top_left", sized(2, 140, 300, 1, 1, 64), tiled(128, 128), 2),
    "window": (
        "fwd_f16_window",
        {**sized(1, 300, 500, 1, 1, 64), "window": 150},
        tiled(128, 128),
        2,
    ),
    "packed": ("fwd_bf16_packed_causal", sized(4, 330, 400, 1, 1, 128), "auto", 2),
    "packed views": (
        "fwd_f16_packed",
        {**sized(3, 150, 70, 4, 2, 40), "q_stride0": 40, "q_stride1": 6000, "v_stride0": 240},
        "auto",
        2,
    ),
    "backward packed views": (
        "bwd_f16_packed",
        {**sized(3, 70, 150, 2, 1, 72), "grad_stride0": 72, "grad_stride1": 5040},
        "backward",
        2,
    ),
    "one packed token": ("fwd_bf16_packed_causal", sized(1, 1, 1, 2, 1, 64), "auto", 2),
    "few queries": ("fwd_bf16_causal_top_left", sized(1, 5, 300, 4, 1, 128), "auto", 4),
    "short": ("fwd_f16_causal", sized(2, 100, 90, 2, 1, 40), "auto", 2),
    "decode whole": ("decode_bf16", sized(4, 1, 330, 4, 1, 128), "auto", 2),
    "decode split": ("decode_f16", sized(3, 3, 530, 6, 1, 200), "auto", 16),
    "decode in a cluster": ("decode_bf16", sized(1, 1, 1100, 4, 1, 64), "auto", 16),
    "decode in pairs": ("decode_f16 padded", sized(3, 3, 200, 6, 1, 120), "auto", 16),
    "decode paged": ("decode_bf16_paged", {**sized(3, 2, 672, 4, 2, 72), "page": 48}, "auto", 6),
    "more pages than lanes": (
        "decode_bf16_paged",
        {**sized(2, 1, 4400, 1, 1, 8), "page": 16},
        "auto",
        2,
    ),
    "backward": ("bwd_bf16_causal", sized(1, 200, 150, 2, 1, 72), "backward", 2),
    "backward, one tile of keys": ("bwd_bf16", sized(2, 150, 77, 2, 1, 24), "backward", 1),
    "backward short, queries that see no key": (
        "bwd_bf16_causal",
        sized(1, 120, 40, 2, 2, 64),
        "backward",
        1,
    ),
    "backward, queries that see no key": (
        "bwd_bf16_causal",
        sized(1, 300, 40, 2, 2, 64),
        "backward",
        1,
    ),
    "backward in turns": (
        "bwd_f16_window",
        {**sized(1, 260, 330, 1, 1, 40), "window": 90},
        "deterministic",
        2,
    ),
    "backward packed": (
        "bwd_bf16_packed_causal",
        sized(4, 140, 290, 1, 1, 128),
        "deterministic",
        2,
    ),
}

UNPADDED = "windowed looks_ahead sloped capped has_sinks"
EVERYTHING = f"padded {UNPADDED}"
SHARED_BY_HEADS = {"mask_heads": 1}
OF_KEYS_ALONE = {"mask_heads": 1, "mask_queries": 1}
# After a problem's name come its other fields: a mask's type, or those that are true.
CASES |= {
    "padded": ("fwd_bf16_causal padded", sized(4, 270, 300, 2, 1, 128), "auto", 2),
    "padded views": ("fwd_f16 padded", {**sized(3, 200, 70, 2, 1, 40), **HEADS_APART}, "auto", 2),
    "two-sided window and sinks": (
        "fwd_bf16_window looks_ahead has_sinks",
        sized(1, 330, 400, 2, 1, 64),
        "auto",
        1,
    ),
    "soft cap": ("fwd_bf16_causal capped", sized(1, 140, 400, 1, 1, 256), "auto", 1),
    "staged boolean mask": (
        "fwd_bf16 u8",
        {**sized(2, 260, 403, 2, 1, 64), **SHARED_BY_HEADS},
        "auto",
        2,
    ),
    "staged bias in a window": (
        "fwd_bf16_window bf16",
        {**sized(1, 260, 520, 2, 1, 128), "window": 333},
        "auto",
        1,
    ),
    "mask of keys": (
        "fwd_bf16_causal padded u8",
        {**sized(3, 260, 400, 1, 1, 128), **OF_KEYS_ALONE},
        "auto",
        1,
    ),
    "shorter V": (
        "fwd_bf16_causal",
        {**sized(1, 140, 270, 1, 1, 192), "v_head_size": 120},
        "auto",
        1,
    ),
    "everything": (f"fwd_f16_causal f32 {EVERYTHING}", sized(3, 200, 300, 2, 1, 64), "auto", 2),
    "short under a bias": (
        "fwd_bf16 bf16",
        {**sized(2, 49, 49, 2, 2, 32), "mask_batch": 1},
        "auto",
        2,
    ),
    "short in three blocks under a bias": (
        "fwd_bf16 bf16",
        sized(1, 144, 144, 2, 2, 32),
        "auto",
        2,
    ),
    "short and narrow": ("fwd_bf16", sized(2, 100, 50, 2, 1, 64), "auto", 2),
    "short under a mask of keys": (
        "fwd_f16 u8",
        {**sized(2, 150, 150, 1, 1, 64), **OF_KEYS_ALONE},
        "auto",
        2,
    ),
    "short with everything": (
        f"fwd_bf16_causal f32 {UNPADDED}",
        sized(2, 100, 140, 2, 1, 40),
        "auto",
        2,
    ),
    "backward short": ("bwd_bf16_causal", sized(2, 60, 64, 2, 1, 64), "backward", 2),
    "backward short under a mask of keys": (
        "bwd_f16 u8",
        {**sized(2, 49, 49, 2, 2, 32), **OF_KEYS_ALONE},
        "backward",
        2,
    ),
    "backward short with everything": (
        f"bwd_bf16_causal f32 {UNPADDED}",
        {**sized(2, 70, 77, 2, 2, 24), "v_head_size": 56},
        "backward",
        2,
    ),
    "mma with everything": (
        f"fwd_bf16_causal bf16 {EVERYTHING}",
        {**sized(3, 140, 200, 2, 1, 64), "v_head_size": 24},
        "mma",
        2,
    ),
    "decode with everything": (
        f"decode_bf16_paged bf16 gives_lse {EVERYTHING}",
        {**sized(4, 2, 672, 4, 2, 72), "v_head_size": 128, "page": 48},
        "auto",
        16,
    ),
    "decode under a mask of keys": (
        "decode_f16 padded u8",
        {**sized(4, 1, 530, 4, 1, 64), **OF_KEYS_ALONE},
        "auto",
        2,
    ),
    "backward padded": ("bwd_bf16_causal padded", sized(4, 140, 200, 2, 1, 64), "backward", 2),
    "backward, mostly empty sequences": (
        "bwd_bf16_packed_causal",
        sized(40, 100, 100, 1, 1, 128),
        "deterministic",
        1,
    ),
    "backward split": ("bwd_bf16_causal", sized(1, 330, 140, 3, 1, 128), "backward", 132),
    "backward split in a window": (
        "bwd_f16_window looks_ahead has_sinks",
        sized(1, 400, 200, 2, 1, 64),
        "backward",
        132,
    ),
    "backward staged boolean mask": ("bwd_bf16 u8", sized(1, 260, 261, 2, 1, 64), "backward", 2),
    "backward staged bias": (
        "bwd_bf16_causal bf16",
        {**sized(2, 200, 264, 2, 1, 128), "mask_batch": 1},
        "deterministic",
        2,
    ),
    "backward with everything": (
        f"bwd_bf16_causal f32 {EVERYTHING}",
        {**sized(3, 140, 200, 2, 1, 128), "v_head_size": 64},
        "backward",
        2,
    ),
    "backward wide": ("bwd_bf16_causal", sized(1, 140, 100, 2, 1, 256), "backward", 2),
    "backward in a cycle": (
        "bwd_bf16_window",
        {**sized(1, 530, 400, 2, 1, 128), "window": 100},
        "backward",
        2,
    ),
    "backward in a cycle, split": (
        "bwd_bf16_window",
        {**sized(1, 330, 390, 3, 1, 256), "window": 150},
        "backward",
        132,
    ),
    "backward wide, split": ("bwd_f16_causal", sized(1, 260, 70, 3, 1, 200), "backward", 132),
    "backward unequal": (
        "bwd_bf16_causal",
        {**sized(1, 200, 150, 2, 1, 192), "v_head_size": 128},
        "backward",
        1,
    ),
    "backward unequal, split": (
        "bwd_f16_window has_sinks",
        {**sized(1, 330, 100, 3, 1, 136), "v_head_size": 72},
        "backward",
        132,
    ),
    "backward unequal, packed in turns": (
        "bwd_bf16_packed_causal",
        {**sized(3, 140, 290, 1, 1, 176), "v_head_size": 128},
        "deterministic",
        2,
    ),
    "backward wide with everything": (
        f"bwd_f16_causal u8 {EVERYTHING}",
        {**sized(3, 100, 140, 2, 1, 192), "v_head_size": 128},
        "deterministic",
        2,
    ),
}


def described(words):
    """The problem that has this name after `attention_`, with the fields that follow it."""
    suffix, *features = words.split()
    fields = {}
    for feature in features:
        fields |= {"mask_type": feature} if feature in MASK_TYPES else {feature: True}
    return replace((PROBLEMS | BACKWARD)[f"attention_{suffix}"], **fields)


def planned(name, hardware):
    """A case's problem, sizes and plan."""
    words, case, step, sm_count = CASES[name]
    problem = described(words)
    hardware = replace(hardware, sm_count=sm_count)
    return problem, case, rule.plan(STEPS.get(step, step), problem, case, hardware)
