"""Prints the host's time for a call of each operator, beside PyTorch's own. It needs a Hopper GPU.

The tensors are small, so the GPU keeps up and the host never waits for it. A fused operator stands beside
the PyTorch operators that it replaces.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

import rooftile.torch as ours

CALLS = 50
ROUNDS = 15
TOKENS = 128
NEW_TOKENS = range(129, 229)
WIDTH = 512
HEAD_DIM = 64
Tensors = tuple[torch.Tensor, ...]
Function = Callable[..., torch.Tensor]


class Contest(NamedTuple):
    """`arguments` makes the tensors for a count of tokens."""

    ours: Function
    pytorch: Function
    arguments: Callable[[int], Tensors]
    has_gradient: bool = False


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def int32(*values: int) -> torch.Tensor:
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def images(*shape: int) -> torch.Tensor:
    return normal(*shape).contiguous(memory_format=torch.channels_last)


def same_name(
    name: str, arguments: Callable[[int], Tensors], call: Callable[..., torch.Tensor] | None = None
) -> Contest:
    """For an operator with a gradient and PyTorch's signature. `call` takes the function and the tensors."""
    functions = [getattr(ours, name), getattr(functional, name, None) or getattr(torch, name)]
    if call:
        functions = [lambda *tensors, f=each: call(f, *tensors) for each in functions]
    return Contest(functions[0], functions[1], arguments, has_gradient=True)


def swiglu(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    gate, up = functional.linear(x, weight).chunk(2, -1)
    return functional.silu(gate) * up


def rotary(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]


def rotary_into_cache(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    lengths: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
) -> torch.Tensor:
    rotated = rotary(x[:, :, :3], cos, sin)
    key[:, : x.shape[1]] = rotated[:, :, 2:]
    value[:, : x.shape[1]] = x[:, :, 3:]
    return rotated[:, :, :2]


def cached_attention(*tensors: torch.Tensor) -> torch.Tensor:
    heads_first = [each.transpose(1, 2) for each in tensors[:3]]
    return functional.scaled_dot_product_attention(*heads_first)


def rotary_arguments(tokens: int) -> Tensors:
    return normal(1, tokens, 4, HEAD_DIM), normal(tokens, HEAD_DIM), normal(tokens, HEAD_DIM)


def caches(tokens: int) -> Tensors:
    return normal(1, tokens, 1, HEAD_DIM), normal(1, tokens, 1, HEAD_DIM)


CONTESTS = {
    "linear": same_name("linear", lambda n: (normal(n, WIDTH), normal(WIDTH, WIDTH))),
    "linear, with a bias": same_name(
        "linear", lambda n: (normal(n, WIDTH), normal(WIDTH, WIDTH), normal(WIDTH))
    ),
    "matmul": same_name("matmul", lambda n: (normal(n, WIDTH), normal(WIDTH, WIDTH))),
    "scaled_dot_product_attention": same_name(
        "scaled_dot_product_attention", lambda n: tuple(normal(1, 4, n, HEAD_DIM) for _ in "qkv")
    ),
    "softmax": same_name("softmax", lambda n: (normal(n, WIDTH),), lambda f, x: f(x, -1)),
    "log_softmax": same_name("log_softmax", lambda n: (normal(n, WIDTH),), lambda f, x: f(x, -1)),
    "rms_norm": same_name(
        "rms_norm", lambda n: (normal(n, WIDTH), normal(WIDTH)), lambda f, x, w: f(x, (WIDTH,), w)
    ),
    "layer_norm": same_name(
        "layer_norm",
        lambda n: (normal(n, WIDTH), normal(WIDTH), normal(WIDTH)),
        lambda f, x, weight, bias: f(x, (WIDTH,), weight, bias),
    ),
    "cross_entropy": same_name(
        "cross_entropy", lambda n: (normal(n, WIDTH), torch.randint(WIDTH, (n,), device="cuda"))
    ),
    "conv2d": Contest(
        ours.conv2d, functional.conv2d, lambda n: (images(1, 64, 8, n), images(64, 64, 3, 3))
    ),
    "grouped_mm": Contest(
        lambda a, b, offs: ours.grouped_mm(a, b, offs=offs),
        lambda a, b, offs: torch._grouped_mm(a, b, offs=offs),
        lambda n: (normal(n, WIDTH), normal(2, WIDTH, WIDTH).mT, int32(64, n)),
    ),
    "swiglu_linear": Contest(
        ours.swiglu_linear, swiglu, lambda n: (normal(n, WIDTH), normal(WIDTH, WIDTH))
    ),
    "linear_residual": Contest(
        ours.linear_residual,
        lambda x, weight, residual: torch.addmm(residual, x, weight.T),
        lambda n: (normal(n, WIDTH), normal(WIDTH, WIDTH), normal(n, WIDTH)),
    ),
    "rms_norm_residual": Contest(
        lambda x, residual, weight: ours.rms_norm_residual(x, residual, weight, 1e-5),
        lambda x, residual, weight: functional.rms_norm(residual.add_(x), (WIDTH,), weight, 1e-5),
        lambda n: (normal(n, WIDTH), normal(n, WIDTH), normal(WIDTH)),
    ),
    "rotary_embedding": Contest(ours.rotary_embedding, rotary, rotary_arguments),
    "rotary_into_cache": Contest(
        ours.rotary_into_cache,
        rotary_into_cache,
        lambda n: (*rotary_arguments(n), int32(n), *caches(n)),
    ),
    "cached_attention": Contest(
        ours.cached_attention,
        cached_attention,
        lambda n: (normal(1, 1, 1, HEAD_DIM), *caches(n), int32(n)),
    ),
}


def microseconds(calls: Sequence[Callable[[], object]]) -> list[float]:
    """Each one's median. They take turns, in batches too short to fill the stream's queue."""
    for call in calls:
        call()
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times.append((time.perf_counter() - start) / CALLS * 1e6)
    return [statistics.median(times) for times in samples]


def forward(contest: Contest) -> list[float]:
    tensors = contest.arguments(TOKENS)
    return microseconds([lambda: contest.ours(*tensors), lambda: contest.pytorch(*tensors)])


def with_backward(contest: Contest) -> list[float]:
    tensors = contest.arguments(TOKENS)
    leaves = [each.requires_grad_() for each in tensors if each.is_floating_point()]
    grad = torch.randn_like(contest.pytorch(*tensors))
    return microseconds(
        [
            lambda: torch.autograd.grad(contest.ours(*tensors), leaves, grad),
            lambda: torch.autograd.grad(contest.pytorch(*tensors), leaves, grad),
        ]
    )


def new_shapes(contest: Contest, function: Function) -> list[float]:
    """The time of the first call with each."""
    times = []
    for tensors in [contest.arguments(tokens) for tokens in NEW_TOKENS]:
        start = time.perf_counter()
        function(*tensors)
        times.append((time.perf_counter() - start) * 1e6)
    return times


def new_shape_cells(contest: Contest) -> str:
    """The mean also has the first shapes of each kind, which are planned in full, and the making of traces."""
    both = new_shapes(contest, contest.ours), new_shapes(contest, contest.pytorch)
    medians = " against ".join(f"{statistics.median(times):.0f}" for times in both)
    means = " against ".join(f"{statistics.mean(times):.0f}" for times in both)
    return f"{medians} | {means}"


def beside(times: Sequence[float]) -> str:
    return f"{times[0]:.1f} against {times[1]:.1f} ({times[0] / times[1]:.2f})"


def main() -> None:
    print(
        f"Host time in microseconds, ours against PyTorch's, on the {torch.cuda.get_device_name()}"
    )
    print("| Operator | Forward | With the backward pass | A new shape, median | Mean |")
    print("|---|---|---|---|---|")
    for name, contest in CONTESTS.items():
        repeated = beside(forward(contest))
        training = beside(with_backward(contest)) if contest.has_gradient else ""
        print(f"| `{name}` | {repeated} | {training} | {new_shape_cells(contest)} |", flush=True)


if __name__ == "__main__":
    main()
