"""The memory-bound families' kernels on small cases. CI emulates them, and tests/gpu runs them."""

from dataclasses import replace

from conftest import ROOT

from rooftile.catalogue.families import Catalogue

FAMILIES = ("rows", "reduce", "transpose", "broadcast", "scan", "rotary")
CATALOGUE = Catalogue([ROOT / "kernels"])
KERNELS = {
    k.problem.name: k
    for name in FAMILIES
    for k in CATALOGUE.families[name].kernels
    if k.name == "auto"
}

SPECIAL = {
    (k.name, k.problem.name): k
    for name in ("rows", "scan")
    for k in CATALOGUE.families[name].kernels
    if k.name in ("few_rows", "pipelined", "prefetching")
}

from rooftile_kernels.broadcast.problems import case_of  # noqa: E402
from rooftile_kernels.rows import peeled  # noqa: E402
from rooftile_kernels.rows import plans as row_plans  # noqa: E402
from rooftile_kernels.rows.operations import OPERATIONS  # noqa: E402
from rooftile_kernels.rows.plans import Team  # noqa: E402
from rooftile_kernels.rows.problems import RowProblem  # noqa: E402


def rows(count, length, **views):
    return {"rows": count, "length": length, **views}


def axis(outer, length, inner, **views):
    return {"outer": outer, "length": length, "inner": inner, **views}


def segments(count, length):
    return {"segments": count, "length": length}


def images(batch, channels, pixels):
    return {"batch": batch, "channels": channels, "pixels": pixels}


def probes(label, problem, huge):
    """A problem's own probe cases, without the last `huge` of them."""
    cases = KERNELS[problem].problem.probe_cases("full")[:-huge]
    return {f"{label} {number}": (problem, case) for number, case in enumerate(cases)}


# Each has a problem, a case, and for rows perhaps a team in place of the rule's.
CASES = {
    "softmax held by a cluster": ("softmax_f16", rows(5, 5000), Team(32, 8, 4)),
    "LayerNorm held by a cluster": ("layernorm_bf16", rows(3, 1000), Team(32, 4, 4)),
    "gradients held by a cluster": ("layernorm_backward_bf16", rows(21, 1000), Team(32, 2, 2)),
    "RMSNorm's gradients held by a cluster": (
        "rmsnorm_backward_f16",
        rows(9, 1000),
        Team(32, 2, 2),
    ),
    "smoothed loss held by a cluster": (
        "smoothed_cross_entropy_f16",
        rows(5, 5000),
        Team(32, 8, 4),
    ),
    "smoothed loss on odd rows": ("smoothed_cross_entropy_bf16", rows(12, 1001)),
    "smoothed loss of pixels": ("smoothed_cross_entropy_f32", rows(2 * 44, 19, inner=44)),
    "smoothed gradient": ("smoothed_cross_entropy_backward_bf16", rows(21, 1000)),
    "smoothed gradient of few classes": ("smoothed_cross_entropy_backward_f16", rows(70, 2)),
    "frozen parameters": ("layernorm_backward_bf16_frozen", rows(21, 1001)),
    "frozen parameters and several teams": ("rmsnorm_backward_bf16_frozen", rows(21, 96)),
    "strided rows": (
        "rmsnorm_backward_f16",
        rows(9, 22, x_stride0=30, grad_stride0=24, out_stride0=26),
    ),
    **{f"mean of {count} losses": ("mean_loss_bf16", {"rows": count}) for count in (1, 2100)},
    "sum of rows": ("reduce_sum_bf16", axis(3, 20000, 1)),
    "mean of columns": ("reduce_mean_f32", axis(2, 700, 24)),
    "maximum of short rows": ("reduce_max_f16", axis(300, 7, 1)),
    "minimum of wide columns": ("reduce_min_bf16", axis(1, 3, 2104)),
    "product of misaligned columns": ("reduce_product_f32", axis(5, 200, 3, x_offset=1)),
    "L1 of one element": ("reduce_l1_f16", axis(70, 1, 1)),
    "L2 of rows": ("reduce_l2_bf16", axis(9, 1000, 1)),
    "training": ("batch_norm_training_f32", images(5, 3, 49)),
    "training, channels last": ("batch_norm_training_last_bf16", images(3, 24, 300)),
    "inference": ("batch_norm_inference_f16", images(3, 5, 1000)),
    "inference, channels last": ("batch_norm_inference_last_bf16", images(2, 300, 9)),
    "transpose in vectors": ("transpose_bf16", {"batch": 2, "rows": 136, "columns": 264}),
    "transpose in whole sectors": ("transpose_f32", {"batch": 1, "rows": 136, "columns": 72}),
    "transpose of bytes": ("transpose_u8", {"batch": 1, "rows": 24, "columns": 136}),
    "odd transpose": (
        "transpose_f64",
        {"batch": 2, "rows": 37, "columns": 141, "x_stride1": 150, "x_stride0": 6000},
    ),
    "scan by warps": ("scan_max_exclusive_bf16", segments(301, 7)),
    "scan by blocks": ("scan_product_f32", segments(5, 1900)),
    "scan by a grid, in two words": ("scan_exclusive_f64", segments(2, 4501)),
    "scan of wrapping products": ("scan_product_exclusive_s64", segments(3, 3000)),
    "scan of integers": ("scan_max_s32", segments(2, 9001)),
    "broadcast power": ("broadcast_pow_f16", case_of((9, 1), (40,))),
    "broadcast in FP32": ("broadcast_fuzzy_xor_f32", case_of((5, 1, 12), (7, 1))),
}
CASES |= probes("broadcast", "broadcast_sub_bf16", huge=2)
CASES |= probes("rotary", "rotary_bf16", huge=1)
CASES |= probes("rotary into a cache", "rotary_cache_f16", huge=1)
CASES |= probes("rotary after a norm", "rotary_cache_bf16_normed", huge=1)
MISALIGNED = {"x_stride0": 208, "y_offset": 3}
CASES["FP32 peeled"] = ("log_softmax_backward_f32", rows(5, 1027, grad_stride0=1030))
CASES["a cluster peeled"] = ("cross_entropy_backward_f16", rows(2, 16_501, out_offset=5))
for operation in OPERATIONS:
    CASES[f"{operation.name} in part of a warp"] = (f"{operation.name}_bf16", rows(70, 104))
    CASES[f"{operation.name} in two warps"] = (f"{operation.name}_bf16", rows(19, 1304))
    CASES[f"{operation.name} read again by a cluster"] = (
        f"{operation.name}_f32",
        rows(13, 403),
        Team(64, 2, 0),
    )
    if operation.source == "softmax":
        CASES[f"{operation.name} interleaved"] = (f"{operation.name}_bf16", rows(75, 35, inner=25))
        CASES[f"{operation.name} peeled"] = (f"{operation.name}_bf16", rows(9, 201, **MISALIGNED))

# Each has a kernel, a problem, a case, and the parameters that differ from the kernel's defaults.
STRIDED = {"x_stride0": 48, "grad_stride0": 56, "out_stride0": 64}
SPECIAL_CASES = {
    "few rows of RMSNorm": ("few_rows", "rmsnorm_bf16", rows(3, 2880), {}),
    "few short rows of RMSNorm": ("few_rows", "rmsnorm_bf16", rows(37, 40, x_stride0=48), {}),
    "few rows with a residual": ("few_rows", "rmsnorm_residual_bf16", rows(5, 576), {}),
    "few rows of LayerNorm": ("few_rows", "layernorm_bf16", rows(3, 768), {"per_thread": 1}),
    "few long odd rows of LayerNorm": ("few_rows", "layernorm_f32", rows(2, 2101), {}),
    "few rows of softmax": ("few_rows", "softmax_bf16", rows(3, 1024), {}),
    "pipelined in part of a warp": (
        "pipelined",
        "rmsnorm_backward_bf16",
        rows(1501, 40, **STRIDED),
        {},
    ),
    "pipelined in several warps": ("pipelined", "layernorm_backward_bf16", rows(140, 1304), {}),
    "pipelined in many blocks": ("pipelined", "layernorm_backward_bf16", rows(43, 2072), {}),
    "pipelined with one row": ("pipelined", "layernorm_backward_bf16", rows(1, 2880), {}),
    # Each cluster has more rows than stages.
    "pipelined in a cluster": ("pipelined", "layernorm_backward_f32", rows(13, 4100), {}),
    "pipelined with more vectors": (
        "pipelined",
        "rmsnorm_backward_f16",
        rows(41, 1000),
        {"held": 4, "stages": 3},
    ),
    "scan that prefetches": ("prefetching", "scan_f32", segments(1, 270_000), {"mib_ahead": 1}),
}
CASES |= SPECIAL_CASES


def planned(name, hardware):
    """A case's problem, sizes and plan, for a GPU so small that each team takes several rows."""
    small = replace(hardware, sm_count=45 if "many blocks" in name else 2)
    if name in SPECIAL_CASES:
        kernel_name, problem, case, parameters = SPECIAL_CASES[name]
        tuning = SPECIAL[kernel_name, problem].tuning
        kernel = tuning.make(**next(tuning.candidates()) | parameters)
        return kernel.problem, case, kernel.plan(case, small)
    problem, case, *team = CASES[name]
    kernel = KERNELS[problem]
    if name.endswith("peeled"):
        return kernel.problem, case, peeled.plan(kernel.problem, case, small)
    if isinstance(kernel.problem, RowProblem) and "inner" not in case:
        # The general kernels, since `auto` would give most of these few rows to a specialist.
        return kernel.problem, case, row_plans.plan(kernel.problem, case, small, *team)
    return kernel.problem, case, kernel.plan(case, small)
