"""The gated delta rule: flash-linear-attention's chunked function, and a decoding step in place."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from rooftile.torch.delta_operators import FORWARD, NAME, STEP
from rooftile.torch.guards import guard_offsets
from rooftile.torch.operators import dtype_of, refuse_gradients
from rooftile.torch.scalars import as_float

HEAD_SIZES = (64, 128)


def chunk_gated_delta_rule(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    scale: float | None = None,
    initial_state: torch.Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: torch.Tensor | None = None,
    cu_seqlens_cpu: torch.Tensor | None = None,
    chunk_indices: torch.Tensor | None = None,
    cp_context: object = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """As flash-linear-attention's. It gives the output, and the final state in FP32 or None.

    The arguments that only say how that library should work, such as `chunk_indices`, are ignored.
    """
    _refuse(
        cp_context=cp_context is not None,
        return_intermediate_states=return_intermediate_states,
        head_first=kwargs.get("head_first", False),
        # Its graph mode lets the last sequence end before the tokens do.
        use_graph=use_graph and cu_seqlens is not None,
    )
    _check_tokens(NAME, q, k, v, g, beta)
    key_size = k.shape[-1]
    value_size = v.shape[-1]
    if max(key_size, value_size) > HEAD_SIZES[-1]:
        raise NotImplementedError(
            f"rooftile.torch.{NAME} takes heads of up to {HEAD_SIZES[-1]}, not {key_size} and {value_size}"
        )
    scale = key_size**-0.5 if scale is None else as_float("scale", scale)
    g = _log_decay(g.float(), kwargs)
    beta = _beta(beta.float(), use_beta_sigmoid_in_kernel, allow_neg_eigval)
    starts = None if cu_seqlens is None else _starts(cu_seqlens, q)

    state_v_first = state_v_first or kwargs.get("transpose_state_layout", False)
    if initial_state is not None:
        sequences = q.shape[0] if starts is None else starts.shape[0] - 1
        sides = (value_size, key_size) if state_v_first else (key_size, value_size)
        _check_state(NAME, "initial_state", initial_state, (sequences, v.shape[2], *sides), q)
        initial_state = (initial_state.mT if state_v_first else initial_state).float()

    # Zeros change neither a norm nor a dot product, so other heads are padded to a size of ours.
    size = HEAD_SIZES[0] if max(key_size, value_size) <= HEAD_SIZES[0] else HEAD_SIZES[1]
    is_padded = key_size != size or value_size != size
    if is_padded:
        q, k, v = (functional.pad(each, (0, size - each.shape[-1])) for each in (q, k, v))
        if initial_state is not None:
            initial_state = functional.pad(
                initial_state, (0, size - value_size, 0, size - key_size)
            )

    tensors = (q, k, v, g, beta, initial_state, starts)
    out, state = FORWARD(tensors, scale, bool(use_qk_l2norm_in_kernel), bool(output_final_state))
    if is_padded:
        out = out[..., :value_size].contiguous()
    if state is not None and (is_padded or state_v_first):
        state = state[..., :key_size, :value_size]
        state = (state.mT if state_v_first else state).contiguous()
    return out, state


def gated_delta_rule_step(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
    state: torch.Tensor,
    scale: float | None = None,
    use_qk_l2norm_in_kernel: bool = False,
) -> torch.Tensor:
    """The output for one or a few tokens. It updates the FP32 `state` in place, and has no gradient."""
    name = "gated_delta_rule_step"
    _check_tokens(name, q, k, v, g, beta)
    refuse_gradients(name, q, k, v, g, beta, state)
    batch, _, heads, size = v.shape
    if size not in HEAD_SIZES or k.shape[-1] != size:
        raise NotImplementedError(
            f"rooftile.torch.{name} takes keys and values that are both of 64 or both of 128, "
            f"not {k.shape[-1]} and {size}"
        )
    _check_state(name, "state", state, (batch, heads, size, size), q)
    if state.dtype != torch.float32:
        raise NotImplementedError(
            f"rooftile.torch.{name}: state must be float32, not {state.dtype}"
        )
    scale = size**-0.5 if scale is None else as_float("scale", scale)
    guard_offsets(state)
    tensors = (q, k, v, g.float(), beta.float(), state)
    out: torch.Tensor = STEP(tensors, scale, bool(use_qk_l2norm_in_kernel))
    return out


def _refuse(**asked: bool) -> None:
    for argument, is_asked in asked.items():
        if is_asked:
            raise NotImplementedError(f"rooftile.torch.{NAME} does not take {argument}")


def _check_tokens(
    name: str,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    g: torch.Tensor,
    beta: torch.Tensor,
) -> None:
    who = f"rooftile.torch.{name}"
    dtype_of(name, q=q, k=k, v=v)
    if q.ndim != 4 or v.ndim != 4 or q.shape != k.shape or q.shape[:2] != v.shape[:2]:
        raise ValueError(
            f"{who}: q and k must be (batch, seqlen, heads, head_dim), and v the same with its own "
            f"heads, not {tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)}"
        )
    if q.numel() == 0 or v.numel() == 0:
        raise ValueError(f"{who}: q and v must not be empty")
    if v.shape[2] % k.shape[2]:
        raise ValueError(
            f"{who}: the {v.shape[2]} value heads must be a multiple of the {k.shape[2]} key heads"
        )
    for gate_name, gate in (("g", g), ("beta", beta)):
        if (
            not isinstance(gate, torch.Tensor)
            or gate.shape != v.shape[:3]
            or gate.device != v.device
        ):
            raise ValueError(
                f"{who}: {gate_name} must be a tensor of {tuple(v.shape[:3])} on {v.device}"
            )


def _check_state(
    name: str, state_name: str, state: torch.Tensor, shape: tuple[int, ...], q: torch.Tensor
) -> None:
    if state.shape != shape or state.device != q.device:
        raise ValueError(
            f"rooftile.torch.{name}: {state_name} must be {shape} on {q.device}, "
            f"not {tuple(state.shape)} on {state.device}"
        )


def _log_decay(g: torch.Tensor, options: dict[str, Any]) -> torch.Tensor:
    if not options.get("use_gate_in_kernel"):
        return g
    if options.get("A_log") is None:
        raise ValueError(f"rooftile.torch.{NAME}: use_gate_in_kernel needs A_log")
    if options.get("dt_bias") is not None:
        g = g + options["dt_bias"].float()
    rates = options["A_log"].float().exp()
    return _except_nan(lambda logits: -rates * functional.softplus(logits), g)


def _beta(beta: torch.Tensor, is_logit: bool, reaches_two: bool) -> torch.Tensor:
    if reaches_two and not is_logit:
        raise ValueError(
            f"rooftile.torch.{NAME}: allow_neg_eigval needs use_beta_sigmoid_in_kernel"
        )
    if not is_logit:
        return beta
    shares = _except_nan(torch.sigmoid, beta)
    return 2 * shares if reaches_two else shares


def _except_nan(function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """A NaN goes round the function, whose backward pass would multiply it by a gradient of zero."""
    is_nan = x.isnan()
    return torch.where(is_nan, x, function(x.masked_fill(is_nan, 0)))


def _starts(cu_seqlens: torch.Tensor, q: torch.Tensor) -> torch.Tensor:
    """Their values stay on the device, where a kernel checks them."""
    who = f"rooftile.torch.{NAME}"
    if q.shape[0] != 1:
        raise ValueError(f"{who}: with cu_seqlens the batch must be 1, not {q.shape[0]}")
    is_integer = cu_seqlens.dtype in (torch.int32, torch.int64)
    if (
        not is_integer
        or cu_seqlens.ndim != 1
        or len(cu_seqlens) < 2
        or cu_seqlens.device != q.device
    ):
        raise ValueError(f"{who}: cu_seqlens must be two or more int32 or int64 on {q.device}")
    return cu_seqlens.to(torch.int32)
