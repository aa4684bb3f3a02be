"""Every attention problem by name, with the cases that it is timed at.

Features combine through `rooftile.load(..., fields=...)`. A feature has a name here only so that it is probed
and timed, alone and with all the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from rooftile.spec import Case

from . import cases, models
from .backward.problems import Backward, PackedBackward
from .decode.problems import Decode
from .forward.problems import Forward, FrozenCases, Packed

CAUSAL: dict[str, Any] = {"corner": "bottom_right"}
# What every kind of problem can have.
HOOKS: dict[str, Any] = {
    "windowed": True,
    "looks_ahead": True,
    "sloped": True,
    "capped": True,
    "has_sinks": True,
}
# The backward pass's sweep stops here. The models have its larger heads.
LARGEST_SWEPT_HEAD = 128


def _frozen(chosen: Sequence[Case], **more_sizes: int) -> FrozenCases:
    return tuple(tuple({**case, **more_sizes}.items()) for case in chosen)


def _of_type(dtype: str) -> Iterator[Forward]:
    def timed(chosen: Sequence[Case], **more_sizes: int) -> FrozenCases:
        """FP16 runs the same instructions as BF16, so it is timed only on the headline."""
        kept = [case for case in chosen if dtype == "bf16" or case == cases.HEADLINE]
        return _frozen(kept, **more_sizes)

    def twins(*, causal: bool) -> list[Case]:
        return [models.packed_twin(case) for case in models.shapes("padded", causal=causal)]

    name = f"attention_fwd_{dtype}"
    windows = [{**cases.sweep(16384, 128), "window": 4096}, *models.shapes("windowed")]
    packed = [cases.PACKED, *twins(causal=True)]
    yield Forward(name, dtype, "tensor", timed=timed(cases.SWEEP))
    yield Forward(f"{name}_causal", dtype, "tensor", **CAUSAL, timed=timed(cases.SWEEP))
    yield Forward(f"{name}_causal_top_left", dtype, "tensor", corner="top_left")
    yield Forward(f"{name}_window", dtype, "tensor", **CAUSAL, windowed=True, timed=timed(windows))
    yield Packed(f"{name}_packed", dtype, "tensor", timed=timed(twins(causal=False)))
    yield Packed(f"{name}_packed_causal", dtype, "tensor", **CAUSAL, timed=timed(packed))

    name = f"attention_decode_{dtype}"
    in_pages = timed(cases.DECODING, page=16)
    yield Decode(name, dtype, "tensor", **CAUSAL, timed=timed(cases.DECODING))
    yield Decode(f"{name}_paged", dtype, "tensor", **CAUSAL, timed=in_pages, paged=True)


def _forward(suffix: str, timed: Sequence[Case] = (), **fields: Any) -> Forward:
    fields.setdefault("probed", _frozen(cases.FEATURE_PROBES))
    return Forward(f"attention_fwd_bf16_{suffix}", "bf16", "tensor", timed=_frozen(timed), **fields)


def _on_other_shapes() -> Iterator[Forward]:
    held_out = cases.held_out(12)
    yield Forward("attention_held_out", "bf16", "tensor", timed=_frozen(held_out[:6]))
    yield Forward(
        "attention_held_out_causal", "bf16", "tensor", **CAUSAL, timed=_frozen(held_out[6:])
    )
    unequal = _frozen(cases.UNEQUAL_HEADS)
    yield _forward("models", models.shapes("plain", causal=False), probed=unequal)
    yield _forward("models_causal", models.shapes("plain", causal=True), probed=unequal, **CAUSAL)
    yield _forward("jumps", cases.JUMPS, probed=_frozen(cases.FEATURE_PROBES[:1]))


def _with_features() -> Iterator[Forward]:
    yield _forward("padded", models.shapes("padded", causal=False), padded=True)
    yield _forward("padded_causal", models.shapes("padded", causal=True), padded=True, **CAUSAL)
    two_sided = models.shapes("two_sided")
    yield _forward("two_sided", two_sided, windowed=True, looks_ahead=True, **CAUSAL)
    yield _forward("capped", models.shapes("capped"), capped=True, **CAUSAL)
    masked = [{**case, "mask_heads": 1} for case in models.shapes("masked")]
    yield _forward("masked", masked, mask_type="u8")
    yield _forward("biased", models.shapes("biased"), mask_type="bf16")
    yield _forward("alibi", sloped=True, **CAUSAL)
    yield _forward("sinks", models.shapes("sinks"), has_sinks=True, **CAUSAL)

    probed = _frozen([*cases.FEATURE_PROBES, *cases.UNEQUAL_HEADS[:2]])
    yield Forward(
        "attention_fwd_f16_everything",
        "f16",
        "tensor",
        corner="top_left",
        padded=True,
        mask_type="f32",
        probed=probed,
        **HOOKS,
    )
    yield Packed(
        "attention_fwd_bf16_packed_everything", "bf16", "tensor", probed=probed, **CAUSAL, **HOOKS
    )

    name = "attention_decode_bf16"
    timed = _frozen(models.shapes("windowed_decoding"))
    yield Decode(f"{name}_window", "bf16", "tensor", windowed=True, timed=timed, **CAUSAL)
    yield Decode(f"{name}_masked", "bf16", "tensor", padded=True, mask_type="u8", **CAUSAL)
    yield Decode(
        "attention_decode_f16_everything",
        "f16",
        "tensor",
        paged=True,
        padded=True,
        mask_type="f16",
        gives_lse=True,
        probed=_frozen([*cases.DECODE_PROBES, cases.UNEQUAL_DECODING]),
        **CAUSAL,
        **HOOKS,
    )


def _backward_of(forward: Forward) -> Backward:
    kind = PackedBackward if isinstance(forward, Packed) else Backward
    timed = [
        case
        for case in forward.cold_cases("full")
        if case not in cases.SWEEP or case["head_size"] <= LARGEST_SWEPT_HEAD
    ]
    name = forward.name.replace("_fwd_", "_bwd_")
    return replace(kind(**vars(forward)), name=name, timed=_frozen(timed))


_USUAL = [*_of_type("bf16"), *_of_type("f16")]
# The forward pass and decoding.
PROBLEMS = {each.name: each for each in (*_USUAL, *_on_other_shapes(), *_with_features())}
# The backward pass has no maximum for the jumps to outrun.
_BACKWARD = [
    _backward_of(forward)
    for name, forward in PROBLEMS.items()
    if "_fwd_" in name and not name.endswith("_jumps")
]
BACKWARD = {problem.name: problem for problem in _BACKWARD}
# Those that also have a deterministic kernel by name. It takes any other's fields through `load`.
DETERMINISTIC = [
    *(each.name.replace("_fwd_", "_bwd_") for each in _USUAL if "_fwd_" in each.name),
    *(name for name in BACKWARD if name.endswith("_everything")),
]
