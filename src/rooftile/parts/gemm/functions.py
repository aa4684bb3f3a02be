"""Turns a variant of a kernel into the function that is compiled. No shape takes part."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from rooftile.parts.gemm import hopper
from rooftile.parts.gemm.choices import (
    FEW_ROWS_WARPS,
    MMA_TILES,
    NARROW_B_IN_FLIGHT,
    NARROW_PER_SM,
    NARROW_THREADS,
    SKEWED_TILES,
    UNALIGNED_WARPS,
    WEIGHTED_SUM_ROWS,
    Variant,
    occupancy,
)
from rooftile.parts.gemm.epilogues import BIAS, Epilogue
from rooftile.parts.gemm.hopper import GATE_GROUP, GemmConfig
from rooftile.parts.gemm.views import Work
from rooftile.spec import CUDA_TYPES, Function, targets_from
from rooftile.spec.variants import variant as function_with

HERE = Path(__file__).parent
PORTABLE = targets_from("sm_80")
THREADS = 256
PACKED_PER_THREAD = 8
PACKED_VECTORS_PER_THREAD = 4
# The partial sums that a block of sum_slices takes: one vector for each thread.
SUMMED_ROWS = 8
SUMMED_WIDTH = 128
MMA = {
    "f16": ("mma_m16n8k16", "HMMA.16816.F32"),
    "bf16": ("mma_m16n8k16_bf16", "HMMA.16816.F32.BF16"),
}
ELEMENTS = {**CUDA_TYPES, "tf32": "float", "s8": "int8_t"}
Defines = dict[str, int | str]


class Form(NamedTuple):
    """What a GEMM's kernels are compiled for, besides their tiles. The fields are as in a Work.

    `aligned_rows` says that the matrix which the epilogue adds is in whole 16-byte vectors.
    """

    dtype: str
    out_dtype: str
    majors: tuple[str, str]
    epilogue: Epilogue
    interleaved: bool
    fp32_accumulate: bool
    constant_b: bool = False
    pieces: int = 1
    gates_apart: bool = False
    aligned_rows: bool = False
    is_batch: bool = False

    @classmethod
    def of(cls, work: Work) -> "Form":
        batches, _, n = work.out.shape
        return cls(
            work.a.dtype,
            work.out.dtype,
            work.majors or (work.a.major, work.b.major),
            work.epilogue,
            work.interleaved,
            work.fp32_accumulate,
            work.constant_b,
            pieces=len(work.pieces) or 1,
            gates_apart=work.values is not None,
            aligned_rows=work.epilogue.matrix is not None and (work.matrix_pitch | n) % 8 == 0,
            is_batch=batches > 1,
        )

    @property
    def is_plain(self) -> bool:
        """In one 16-bit type, with an ordinary B, and with no epilogue but a bias."""
        is_16_bit = self.dtype in MMA and self.out_dtype == self.dtype
        has_ordinary_b = self.pieces == 1 and not self.constant_b
        return is_16_bit and has_ordinary_b and self.epilogue.steps in ((), (BIAS,))

    @property
    def is_linear_layer(self) -> bool:
        """Its kernels take the bias as an argument, so a layer with one and a layer without share them."""
        return self.is_plain and self.majors == ("K", "K")

    @property
    def partial_sums(self) -> "Form":
        """Of the kernel that makes one slice of K."""
        out_dtype = "s32" if self.out_dtype == "s32" else "f32"
        return self._replace(out_dtype=out_dtype, epilogue=Epilogue(), aligned_rows=False)


def _shared_defines(form: Form) -> Defines:
    """Those of variant.cuh."""
    return {
        "EPILOGUE_STEPS": "step::OptionalBias"
        if form.is_linear_layer
        else form.epilogue.cuda_steps,
        "PIECES": form.pieces,
        "GATED": int(form.epilogue.gated),
        "GATES_APART": int(form.gates_apart),
        "ALIGNED_ROWS": int(form.aligned_rows),
    }


def _portable(source: str, form: Form, defines: Defines, opcode: str = "EXIT") -> Function:
    """Of a kernel that uses no wgmma."""
    defines = {"OUTPUT": form.out_dtype.upper(), **_shared_defines(form), **defines}
    return function_with(f"gemm_{source}", HERE / f"{source}.cu", opcode, PORTABLE, **defines)


def _with_mma_sync(form: Form, variant: Variant, defines: Defines) -> Function:
    instruction, opcode = MMA[form.dtype]
    defines = {"MMA": instruction, "TILE_M": variant.tile_m, **defines}
    return _portable(variant.kernel, form, defines, opcode)


def _few_rows(form: Form, variant: Variant) -> Function:
    defines: Defines = {
        "MOST_WARPS": max(FEW_ROWS_WARPS),
        "CONSTANT_B": int(form.constant_b),
    }
    return _with_mma_sync(form, variant, defines)


def mma_block(variant: Variant) -> tuple[int, int]:
    """Its threads, and its bytes of shared memory."""
    warp_m, warp_n, stages = MMA_TILES[variant.tile_m, variant.tile_n]
    threads = 32 * variant.tile_m * variant.tile_n // (warp_m * warp_n)
    return threads, stages * (variant.tile_m + variant.tile_n) * hopper.LINE_BYTES


def _mma(form: Form, variant: Variant) -> Function:
    warp_m, warp_n, stages = MMA_TILES[variant.tile_m, variant.tile_n]
    threads, shared_bytes = mma_block(variant)
    defines: Defines = {
        "TILE_N": variant.tile_n,
        "WARP_M": warp_m,
        "WARP_N": warp_n,
        "THREADS": threads,
        "STAGES": stages,
        "SHARED_BYTES": shared_bytes,
        "A_MAJOR": form.majors[0],
        "B_MAJOR": form.majors[1],
        "INTERLEAVED": int(form.interleaved),
    }
    return _with_mma_sync(form, variant, defines)


def skewed_shared_bytes(variant: Variant) -> int:
    """Each row of A has a vector more than its line."""
    stage_bytes = variant.tile_m * (hopper.LINE_BYTES + 16) + variant.tile_n * hopper.LINE_BYTES
    return SKEWED_TILES[variant.tile_m, variant.tile_n] * stage_bytes


def _skewed(form: Form, variant: Variant) -> Function:
    defines: Defines = {
        "TILE_N": variant.tile_n,
        "ALONG_K": int(form.majors[0] == "K"),
        "STAGES": SKEWED_TILES[variant.tile_m, variant.tile_n],
        "SHARED_BYTES": skewed_shared_bytes(variant),
    }
    return _with_mma_sync(form, variant, defines)


def _weighted_sum(form: Form, variant: Variant) -> Function:
    defines: Defines = {
        "ELEMENT": ELEMENTS[form.dtype],
        "THREADS": THREADS,
        "TILE_N": variant.tile_n,
        "LOADS": WEIGHTED_SUM_ROWS * variant.tile_n // 8 // THREADS,
    }
    return _portable("weighted_sum", form, defines)


def _shallow(form: Form, variant: Variant) -> Function:
    defines: Defines = {
        "THREADS": THREADS,
        "TILE_N": variant.tile_n,
    }
    return _with_mma_sync(form, variant, defines)


def _unaligned(form: Form, variant: Variant) -> Function:
    defines: Defines = {
        "MOST_WARPS": UNALIGNED_WARPS,
        "TILE_N": variant.tile_n,
    }
    return _with_mma_sync(form, variant, defines)


def _narrow(form: Form, variant: Variant) -> Function:
    defines: Defines = {
        "THREADS": NARROW_THREADS,
        "BLOCKS_PER_SM": NARROW_PER_SM,
        "TILE_N": variant.tile_n,
        "TILE_K": NARROW_B_IN_FLIGHT // variant.tile_n,
    }
    return _with_mma_sync(form, variant, defines)


def _gate_group(form: Form, variant: Variant) -> int:
    """Gates that lie apart from their values take a TMA box for each group, so the groups are large."""
    if not form.gates_apart:
        return GATE_GROUP
    if variant.kernel == "persistent" and variant.tile_n == 256:
        # Each half of this tile may be finished by itself: see rooftile/stagger.cuh.
        return variant.tile_n // 4
    return (variant.tile_m if variant.swapped else variant.tile_n) // 2


def _boxes_outside_registers(form: Form) -> int | None:
    """Two can wait in the staging buffers, and a third in the last stage.

    That leaves registers for more accumulators, or for an epilogue's loads. An optional bias is
    added before any box is held.
    """
    if form.fp32_accumulate:
        return 3
    has_loads = any(operand.axes for operand in form.epilogue.operands)
    return 2 if has_loads and not form.is_linear_layer else None


@cache
def config_of(form: Form, variant: Variant) -> GemmConfig:
    """Of a kernel that uses wgmma."""
    a_major, b_major = reversed(form.majors) if variant.swapped else form.majors
    wgmma_side_of_b = "A" if variant.swapped else "B"
    config = GemmConfig(
        form.dtype,
        form.out_dtype,
        variant.tile_m,
        variant.tile_n,
        a_major=a_major,
        b_major=b_major,
        fp32_accumulate=form.fp32_accumulate,
        dependent=True,
        constant=wgmma_side_of_b if form.constant_b else "NEITHER",
        gate_group=_gate_group(form, variant),
    )
    if variant.kernel == "split_k":
        budget_bytes, _ = occupancy(variant)
        return config._replace(
            batched=True, split_k=True, one_tile=True, held_boxes=0, budget_bytes=budget_bytes
        )
    config = config._replace(
        cluster=1 + variant.multicast,
        # The producer has no registers to spare for a batch that it does not have.
        batched=form.is_batch,
        gated=form.epilogue.gated,
        one_tile=variant.one_tile,
        staggered=variant.tile_m == 128 and not form.fp32_accumulate,
    )
    return config.holding_boxes(_boxes_outside_registers(form))


def _hopper(form: Form, variant: Variant) -> Function:
    config = config_of(form, variant)
    # With FP32 accumulation, a wide tile is multiplied in two halves.
    in_halves = config.fp32_accumulate and config.tile_n > 192
    wgmma_n = config.tile_n // 2 if in_halves else config.tile_n
    defines = {
        "SWAPPED": int(variant.swapped),
        "INTERLEAVED": int(form.interleaved),
        **_shared_defines(form),
    }
    if variant.kernel == "split_k":
        _, defines["BLOCKS_PER_SM"] = occupancy(variant)
    opcode = hopper.OPCODES[config.dtype].format(wgmma_n)
    return config.function(
        f"gemm_{variant.kernel}", HERE / f"{variant.kernel}.cu", opcode, **defines
    )


@cache
def function_of(form: Form, variant: Variant) -> Function:
    """For a sliced variant, give the form of the partial sums."""
    match variant.kernel:
        case "direct":
            return _portable("direct", form, {"ELEMENT": ELEMENTS[form.dtype], "THREADS": THREADS})
        case "few_rows":
            return _few_rows(form, variant)
        case "mma":
            return _mma(form, variant)
        case "weighted_sum":
            return _weighted_sum(form, variant)
        case "narrow":
            return _narrow(form, variant)
        case "shallow":
            return _shallow(form, variant)
        case "unaligned":
            return _unaligned(form, variant)
        case "skewed":
            return _skewed(form, variant)
    return _hopper(form, variant)


@cache
def sum_slices_function(form: Form) -> Function:
    defines: Defines = {"THREADS": THREADS, "ROWS": SUMMED_ROWS, "WIDTH": SUMMED_WIDTH}
    return _portable("sum_slices", form, defines)


@cache
def pack_function(element_bytes: int) -> Function:
    return function_with(
        "gemm_pack",
        HERE / "pack.cu",
        "EXIT",
        PORTABLE,
        ELEMENT=f"uint{8 * element_bytes}_t",
        THREADS=THREADS,
        PER_THREAD=PACKED_PER_THREAD,
        VECTORS_PER_THREAD=PACKED_VECTORS_PER_THREAD,
    )
