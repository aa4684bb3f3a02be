"""A whole model through the call that its users make, beside its rival. Each is a task for `Lab.in_turns`.

A task yields once it has compiled, and then yields a row for each contestant. Times are on the host's clock.
"""

import copy
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import transformers

from rooftile.baselines.autotuning import autotuning_in_turns
from rooftile.spec import Observation
from rooftile.torch.generation.steps import Steps
from rooftile.torch.llama import convert

from . import workloads

DEVICE = "cuda"
ROUNDS = 7
# The calls of a compiled model in one sample.
CALLS = 4
PROMPT_TOKENS = 512
NEW_TOKENS = 256
# Each prompt of a batch has so much more padding than the one before.
PADDING_STEP = 40
CHECKED_TOKENS = 16
# A decoding step is the mean of so many, whose mean count of keys is KEYS.
STEPS = 64
KEYS = 1024
# So many of each parameter's gradients are compared.
SAMPLED_GRADIENTS = 4096
Rows = Iterator[list[Observation] | None]
# It gives the seconds of one call.
Sampler = Callable[[], float]


def _seconds(call: Callable[[], object], count: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def _measured(samplers: Mapping[str, Sampler]) -> dict[str, dict[str, Any]]:
    """The contestants take turns. The peak has all that the process holds, such as the model."""
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    peaks = {}
    for _ in range(1 + ROUNDS):
        for name, sampler in samplers.items():
            torch.cuda.reset_peak_memory_stats()
            samples[name].append(sampler())
            peaks[name] = torch.cuda.max_memory_allocated()
    return {
        name: {
            "contestant": name,
            "seconds": statistics.median(times),
            "least_seconds": min(times),
            "most_seconds": max(times),
            "peak_bytes": peaks[name],
        }
        # The first round brings the memory back.
        for name, (_, *times) in samples.items()
    }


def _errors(got: torch.Tensor, stock: torch.Tensor, exact: torch.Tensor) -> dict[str, float]:
    """Relative root-mean-square errors against FP32: a contestant's, and the unchanged eager model's."""
    size = exact.norm()
    return {
        "error": float((got.float() - exact).norm() / size),
        "stock_error": float((stock.float() - exact).norm() / size),
    }


def _decoder(name: str) -> Any:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = workloads.DECODERS[name]()
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _prompts(model: Any, batch: int) -> dict[str, torch.Tensor]:
    tokens = torch.randint(model.config.vocab_size, (batch, PROMPT_TOKENS))
    mask = torch.arange(PROMPT_TOKENS) >= PADDING_STEP * torch.arange(batch)[:, None]
    return {"input_ids": tokens.to(DEVICE), "attention_mask": mask.long().to(DEVICE)}


def _generator(
    model: Any, prompts: Mapping[str, torch.Tensor], **settings: Any
) -> Callable[..., Any]:
    return partial(
        model.generate, **prompts, do_sample=False, eos_token_id=None, pad_token_id=0, **settings
    )


def _checked_tokens(generate: Callable[..., Any]) -> Any:
    return generate(max_new_tokens=CHECKED_TOKENS, output_logits=True, return_dict_in_generate=True)


def _errors_of_steps(
    stock: Any, mask: torch.Tensor, made: Mapping[str, Any]
) -> dict[str, dict[str, float]]:
    """Each contestant's logits are held to a plain forward pass on its own tokens. It leaves the model in FP32."""
    mask = torch.nn.functional.pad(mask, (0, CHECKED_TOKENS - 1), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)

    def logits() -> dict[str, torch.Tensor]:
        given = {
            "attention_mask": mask,
            "position_ids": positions,
            "logits_to_keep": CHECKED_TOKENS,
        }
        return {name: stock(each.sequences[:, :-1], **given).logits for name, each in made.items()}

    with torch.no_grad():
        narrow = logits()
        stock.float()
        exact = logits()
    return {
        name: _errors(torch.stack(made[name].logits, 1), narrow[name], exact[name]) for name in made
    }


def generate(name: str, batch: int) -> Rows:
    """Stock's best mode is the static cache, with which it compiles its steps and replays them in a graph."""
    stock = _decoder(name)
    prompts = _prompts(stock, batch)
    static = {"cache_implementation": "static", "max_cache_len": PROMPT_TOKENS + NEW_TOKENS}
    generators = {
        "ours": _generator(convert(copy.deepcopy(stock)), prompts),
        "static cache": _generator(stock, prompts, **static),
    }
    with autotuning_in_turns():
        made = {each: _checked_tokens(call) for each, call in generators.items()}
    torch.cuda.empty_cache()
    yield None
    rows = _measured(
        {
            each: partial(_seconds, partial(call, max_new_tokens=NEW_TOKENS))
            for each, call in generators.items()
        }
    )
    errors = _errors_of_steps(stock, prompts["attention_mask"], made)
    yield [rows[each] | errors[each] for each in rows]


def _step_seconds(model: Any) -> float:
    """Of what `generate` calls for each step. With no test for the end between them, the host keeps ahead."""
    config = model.config
    # The first two steps come before the graph.
    cached = KEYS - STEPS // 2 - 2
    cache = transformers.DynamicCache(config=config)
    shape = (2, 1, config.num_key_value_heads, cached, config.head_dim)
    for layer in range(config.num_hidden_layers):
        cache.update(*torch.randn(shape, device=DEVICE, dtype=model.dtype), layer)
    step = partial(
        Steps(model, transformers.GenerationConfig(max_new_tokens=2 * STEPS, max_length=2 * KEYS)),
        input_ids=torch.ones((1, 1), dtype=torch.int64, device=DEVICE),
        position_ids=torch.full((1, 1), KEYS, device=DEVICE),
        past_key_values=cache,
    )
    with torch.no_grad():
        step()
        step()
        return _seconds(step, STEPS)


def _step_bytes(model: Any) -> int:
    """Every weight, but for an embedding that is not the output head too, and the cache."""
    config = model.config
    weights = sum(each.nbytes for each in model.parameters())
    if not config.tie_word_embeddings:
        weights -= model.get_input_embeddings().weight.nbytes
    cache = 2 * config.num_hidden_layers * config.num_key_value_heads * KEYS * config.head_dim
    return int(weights + cache * model.dtype.itemsize)


def decoding(name: str) -> Rows:
    model = convert(_decoder(name))
    prompts = _prompts(model, 1)
    made = {"ours": _checked_tokens(_generator(model, prompts))}
    yield None
    (row,) = _measured({"ours": partial(_step_seconds, model)}).values()
    row["bytes"] = _step_bytes(model)
    model = None
    # The seed gives the same weights again.
    errors = _errors_of_steps(_decoder(name), prompts["attention_mask"], made)
    yield [row | errors["ours"]]


def _output(model: torch.nn.Module, forward: Callable[[], torch.Tensor]) -> torch.Tensor:
    """The result, or in training some of each parameter's gradients."""
    with torch.set_grad_enabled(model.training):
        result = forward()
    if not model.training:
        return result
    result.backward()
    gradients = [each.grad.flatten()[:SAMPLED_GRADIENTS] for each in model.parameters()]
    model.zero_grad()
    return torch.cat(gradients)


def compiled(name: str) -> Rows:
    """Our backend beside Inductor, with the same options. They share the model and its optimizer."""
    # PyTorch caches cuDNN's plans by this flag, so those chosen untimed while compiling are not reused.
    torch.backends.cudnn.allow_tf32 = True
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model, forward = workloads.WORKLOADS[name]()
    # A rate of 0 takes the same work, and leaves the weights as the reference will find them.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)

    def step(function: Callable[[], torch.Tensor]) -> None:
        with torch.set_grad_enabled(model.training):
            result = function()
        if model.training:
            result.backward()
            optimizer.step()
            optimizer.zero_grad()

    backends = {"ours": "rooftile", "Inductor": "inductor"}
    functions = {
        each: torch.compile(forward, backend=backend) for each, backend in backends.items()
    }
    with autotuning_in_turns():
        for function in functions.values():
            _output(model, function)
    torch.cuda.empty_cache()
    yield None
    # With the GPU alone, cuDNN can time its convolutions. The FP32 reference must be true FP32.
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    outputs = {each: _output(model, function) for each, function in functions.items()}
    rows = _measured(
        {
            each: partial(_seconds, partial(step, function), CALLS)
            for each, function in functions.items()
        }
    )
    optimizer.state.clear()
    if model.training and getattr(model, "supports_gradient_checkpointing", False):
        # Or the FP32 step would not fit.
        model.gradient_checkpointing_enable()
    stock = _output(model, forward)
    exact = _output(model.float(), forward)
    yield [rows[each] | _errors(outputs[each], stock, exact) for each in rows]
