"""Times a converted Llama's first token with an empty cache, and counts what later prompts compile.

It needs a GPU and Transformers. The model has Llama 3.2 1B's shape and random weights. It exits
non-zero if the first token takes too long, or if a later prompt compiles anything.
"""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
import typer

from rooftile.runtime import compiling
from rooftile.settings.config import user_cache
from rooftile.torch.llama import convert

SEED = 1
MOST_SECONDS = 30
FIRST_PROMPT_TOKENS = 128


def llama_1b(longest: int) -> transformers.PreTrainedModel:
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=2 * longest,
        tie_word_embeddings=True,
    )
    torch.manual_seed(SEED)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def seconds_to_generate(
    model: transformers.PreTrainedModel, prompt_tokens: int, new_tokens: int
) -> float:
    prompt = torch.randint(model.config.vocab_size, (1, prompt_tokens), device="cuda")
    start = time.perf_counter()
    model.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        min_new_tokens=new_tokens,
        max_new_tokens=new_tokens,
        do_sample=False,
        pad_token_id=0,
    )
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(cache: Path, prompts: int, longest: int) -> bool:
    def compiled() -> int:
        return len(list(cache.glob("rooftile/*/*.cubin")))

    model = llama_1b(longest)
    torch.cuda.synchronize()
    print(f"{torch.cuda.get_device_name()}, {len(os.sched_getaffinity(0))} cores")
    start = time.perf_counter()
    convert(model)
    converting = time.perf_counter() - start
    first = converting + seconds_to_generate(model, FIRST_PROMPT_TOKENS, new_tokens=1)
    at_first = compiled()
    print(f"First token: {first:.1f} s, of which `convert` took {converting:.1f} s")
    print(f"Variants compiled by then: {at_first}", flush=True)

    # Half are spread in their logarithms, so that the short prompts' kernels run too.
    rng = random.Random(SEED)
    lengths = [
        rng.randint(1, longest) if number % 2 else int(longest ** rng.random())
        for number in range(prompts)
    ]
    # The second new token is a step of decoding.
    times = [seconds_to_generate(model, length, new_tokens=2) for length in lengths]
    later = compiled() - at_first
    print(f"{prompts} prompts of {min(lengths)} to {max(lengths)} tokens compiled {later} variants")
    print(
        f"They took {statistics.median(times):.3f} s at the median, and {max(times):.3f} s at most"
    )
    return first <= MOST_SECONDS and later == 0


def main(prompts: int = 200, longest: int = 8192) -> None:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        # In a clone, a call also takes what the workflow has built, which would hide a compilation.
        with patch.object(
            compiling, "installed_caches", lambda target, *_: [user_cache() / target]
        ):
            has_passed = measure(Path(cache), prompts, longest)
    raise typer.Exit(0 if has_passed else 1)


if __name__ == "__main__":
    typer.run(main)
