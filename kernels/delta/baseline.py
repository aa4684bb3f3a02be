"""The baseline: flash-linear-attention's Triton kernels, from the package fla-core."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from rooftile.baselines.autotuning import triton_autotuning_in_turns
from rooftile.errors import install_hint
from rooftile.formats import public_name
from rooftile.spec import (
    OUTPUT,
    Binder,
    Case,
    Hardware,
    Kernel,
    Library,
    Unsupported,
    inputs_of,
    python_kernel,
    targets_from,
)
from rooftile.spec.kernel import on_timed_inputs, only_on

from .problems import Backward, Decode, Forward

Tensors = dict[str, Any]


def _forward(problem: Forward, **operands: Any) -> Tensors:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    out, final_state = chunk_gated_delta_rule(
        **operands,
        output_final_state=problem.has_final_state,
        use_qk_l2norm_in_kernel=problem.normalised,
    )
    return {OUTPUT: out, "final_state": final_state}


def _backward(_problem: Forward, q: Any, k: Any, grad: Any, scale: float, **rest: Any) -> Tensors:
    """The steps of its own forward and backward passes, less the one that makes the output.

    A contestant gets only the inputs, so nothing can be kept from an earlier call.
    """
    from fla.modules.norm.l2norm import l2norm_bwd, l2norm_fwd
    from fla.ops.gated_delta_rule import chunk_bwd, chunk_fwd

    q, q_factors = l2norm_fwd(q)
    k, k_factors = l2norm_fwd(k)
    sums = chunk_fwd.chunk_gate_cumsum_fwd(
        g=rest["g"], chunk_size=64, scale=chunk_fwd.RCP_LN2, use_gate=False
    )
    shared = {"k": k, "v": rest["v"], "g": sums, "beta": rest["beta"]}
    w, u, inverse = chunk_fwd.chunk_gated_delta_rule_fwd_intra(**shared)
    states, updates, _ = chunk_fwd.chunk_gated_delta_rule_fwd_h(k=k, w=w, u=u, g=sums)
    dq, dk, dv, dbeta, dg, *_ = chunk_bwd.chunk_gated_delta_rule_bwd(
        **shared,
        q=q,
        A=inverse,
        scale=scale,
        initial_state=None,
        do=grad,
        dht=None,
        w=w,
        v_new=updates,
        h=states,
    )
    dq = l2norm_bwd(q, q_factors, dq).to(q.dtype)
    dk = l2norm_bwd(k, k_factors, dk).to(k.dtype)
    return {"dq": dq, "dk": dk, "dv": dv, "dg": dg, "dbeta": dbeta}


def _decode(problem: Forward, state: Any, **operands: Any) -> Tensors:
    """Its public function allocates a new state, and the one behind that can work in place."""
    from fla.ops.gated_delta_rule.fused_recurrent import fused_recurrent_gated_delta_rule_fwd

    out, _ = fused_recurrent_gated_delta_rule_fwd(
        **operands,
        initial_state=state,
        inplace_final_state=True,
        use_qk_l2norm_in_kernel=problem.normalised,
    )
    return {OUTPUT: out}


def call(problem: Forward, **operands: Any) -> Tensors:
    if isinstance(problem, Decode):
        return _decode(problem, **operands)
    if isinstance(problem, Backward):
        return _backward(problem, **operands)
    return _forward(problem, **operands)


def _refusal(problem: Forward, case: Case) -> str | None:
    if not all(find_spec(module) for module in ("torch", "triton", "fla")):
        return f"needs fla-core and PyTorch; {install_hint('rivals')}"
    if not all(tensor.contiguous for tensor in problem.tensors(case).values()):
        return "it is given only contiguous arrays"
    return None


@triton_autotuning_in_turns()
def _warm_up(problem: Forward, case: Case) -> None:
    """Its first call compiles and autotunes, which takes longer than a probe may."""
    import torch

    tensors = problem.tensors(case)
    operands = {}
    for name in inputs_of(tensors):
        dtype = getattr(torch, public_name(tensors[name].dtype))
        values = torch.rand(tensors[name].shape, dtype=dtype, device="cuda")
        operands[name] = -values if name == "g" else values
    call(problem, scale=1.0, **operands)
    torch.cuda.synchronize()


def _version() -> str:
    return ", ".join(f"{name} {metadata.version(name)}" for name in ("fla-core", "triton"))


def fla_baseline(problem: Forward) -> Kernel:
    """For a problem that is timed."""
    kernel = python_kernel(
        "fla", problem, partial(call, problem), arrays="torch", role="baseline", returns=True
    )
    plain = kernel.library
    assert isinstance(plain, Library)

    def variants(case: Case, hardware: Hardware) -> Mapping[str, Binder] | Unsupported:
        if reason := _refusal(problem, case):
            return Unsupported(reason)
        try:
            _warm_up(problem, case)
        except RuntimeError as error:
            # It refuses some passes on Hopper with the versions of Triton that miscompile them.
            if "Triton >=" not in str(error):
                raise
            return Unsupported(f"fla-core refuses: {error}")
        return plain.variants(case, hardware)

    library = Library(variants, _version, compiles=True, autotunes=True)
    return on_timed_inputs(only_on(targets_from("sm_80"), replace(kernel, library=library)))
