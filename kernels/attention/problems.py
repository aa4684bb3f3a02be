"""Every attention problem by name, with the cases that it is timed at."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rooftile.spec import Case

from . import cases
from .backward.problems import Backward, PackedBackward
from .decode.problems import Decode
from .forward.problems import Forward, FrozenCases, Packed


def _problems(dtype: str) -> Iterator[Forward]:
    def timed(chosen: Sequence[Case], **more_sizes: int) -> FrozenCases:
        """Only BF16 is timed, since FP16 runs the same instructions."""
        if dtype != "bf16":
            return ()
        return tuple(tuple({**case, **more_sizes}.items()) for case in chosen)

    name = f"attention_fwd_{dtype}"
    yield Forward(name, dtype, "tensor", timed=timed(cases.SWEEP))
    yield Forward(
        f"{name}_causal", dtype, "tensor", corner="bottom_right", timed=timed(cases.SWEEP)
    )
    yield Forward(f"{name}_causal_top_left", dtype, "tensor", corner="top_left")
    yield Forward(
        f"{name}_window",
        dtype,
        "tensor",
        corner="bottom_right",
        windowed=True,
        timed=timed([cases.sweep(16384, 128)], window=4096),
    )
    yield Packed(f"{name}_packed", dtype, "tensor")
    yield Packed(
        f"{name}_packed_causal", dtype, "tensor", corner="bottom_right", timed=timed([cases.PACKED])
    )

    name = f"attention_decode_{dtype}"
    yield Decode(name, dtype, "tensor", corner="bottom_right", timed=timed(cases.DECODING))
    yield Decode(
        f"{name}_paged",
        dtype,
        "tensor",
        corner="bottom_right",
        timed=timed(cases.DECODING, page=16),
        paged=True,
    )

    if dtype == "bf16":
        held_out = cases.held_out(12)
        yield Forward("attention_held_out", dtype, "tensor", timed=timed(held_out[:6]))
        yield Forward(
            "attention_held_out_causal",
            dtype,
            "tensor",
            corner="bottom_right",
            timed=timed(held_out[6:]),
        )


def _backward_of(forward: Forward) -> Backward:
    kind = PackedBackward if isinstance(forward, Packed) else Backward
    timed = tuple(case for case in forward.timed if dict(case)["head_size"] <= 128)
    return replace(kind(**vars(forward)), name=forward.name.replace("_fwd_", "_bwd_"), timed=timed)


# The forward pass and decoding.
PROBLEMS = {problem.name: problem for dtype in ("bf16", "f16") for problem in _problems(dtype)}
_BACKWARD = [_backward_of(forward) for forward in PROBLEMS.values() if "_fwd_" in forward.name]
BACKWARD = {problem.name: problem for problem in _BACKWARD}
