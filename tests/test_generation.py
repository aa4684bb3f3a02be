"""A converted model's `generate`. On the CPU, each kernel is its problem's answer, and no graph is captured."""

import copy
import gc
import pickle
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from answered_device import device  # noqa: E402, F401
from backend_models import VOCABULARY, reasons, transformer  # noqa: E402
from torch_device import GPU  # noqa: E402

from rooftile.torch import backend  # noqa: E402
from rooftile.torch.backend import options  # noqa: E402
from rooftile.torch.backend.nodes import calls  # noqa: E402
from rooftile.torch.generation import program, steps  # noqa: E402
from rooftile.torch.llama import convert  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)

GROUPED = {"num_key_value_heads": 1, "head_dim": 64}
ALTERNATING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
# Every expert is chosen, since rounding could turn a near tie between two.
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 3}
MODELS = {
    "Llama": GROUPED,
    "Qwen2": GROUPED,
    "Qwen3": GROUPED,
    "Mistral": {**GROUPED, "sliding_window": 6},
    "Gemma2": {**GROUPED, **ALTERNATING},
    "Phi3": {"num_key_value_heads": 1},
    "Mixtral": {**GROUPED, **EXPERTS, "experts_implementation": "batched_mm"},
    "GPTNeoX": {},
}
SETTINGS = {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}


@pytest.fixture(autouse=True)
def on_hopper(device, monkeypatch):
    if device == "cpu":
        monkeypatch.setattr(options, "is_hopper", lambda device: True)
    backend.clear_report()
    torch.manual_seed(0)


def stock_model(name, device, dtype=torch.bfloat16):
    return transformer(name, **MODELS[name]).to(device, dtype).eval()


def prompts(device, batch=3, padding="left"):
    tokens = torch.randint(1, VOCABULARY, (batch, 9), generator=torch.Generator().manual_seed(1))
    mask = torch.ones_like(tokens)
    if padding == "left":
        mask[0, :5] = 0
    if padding == "holes":
        mask[0, :2] = 0
        mask[-1, 5:7] = 0
    return {"input_ids": tokens.to(device), "attention_mask": mask.to(device)}


def taken():
    found = Counter()
    for decision, count in backend.report().items():
        if decision.is_taken:
            found[decision.detail] += count
    return found


def assert_follows(model, stock, given, new_tokens=5, **settings):
    """Its logits are as near to FP32's as the stock model's are, on the tokens that it chose."""
    made = model.generate(**given, max_new_tokens=new_tokens, **SETTINGS, **settings)
    mask = torch.nn.functional.pad(given["attention_mask"], (0, new_tokens), value=1)
    positions = (mask.cumsum(1) - 1).clamp(min=0)

    @torch.no_grad()
    def logits_of(reference):
        whole = reference(made.sequences, attention_mask=mask, position_ids=positions)
        return whole.logits[:, -new_tokens - 1 : -1].float()

    exact = logits_of(copy.deepcopy(stock).float())
    stock_error = (logits_of(stock) - exact).norm()
    assert (torch.stack(made.logits, 1) - exact).norm() <= 1.5 * stock_error <= 0.1 * exact.norm()
    return made


@pytest.mark.parametrize("padding", ["none", "left", "holes"])
@pytest.mark.parametrize("name", MODELS)
def test_the_steps_are_replayed_and_as_accurate_as_stock(device, name, padding):
    stock = stock_model(name, device)
    assert_follows(convert(copy.deepcopy(stock)), stock, prompts(device, padding=padding))
    assert reasons("generate") == ""
    assert taken()["a CUDA graph"] == 1


def test_a_step_fuses_the_exact_gelu_and_leaves_the_rotary_angles_tiny_gemm(device):
    stock = stock_model("GPTNeoX", device)
    assert_follows(convert(copy.deepcopy(stock)), stock, prompts(device, 17))
    assert "linear_activation with exact_gelu" in taken()
    assert "matmul" not in taken()


@pytest.mark.parametrize("factor", [1.0, 0.5])
def test_a_rotary_tables_factor_is_dropped_only_if_it_is_one(device, factor, monkeypatch):
    factors = []

    def runnable(graph, make=program._runnable):
        factors.extend(node.args[1] for node in calls(graph, torch.ops.aten.mul.Tensor))
        return make(graph)

    monkeypatch.setattr(program, "_runnable", runnable)
    stock = stock_model("Llama", device)
    stock.model.rotary_emb.attention_scaling = factor
    assert_follows(convert(copy.deepcopy(stock)), stock, prompts(device))
    assert factors == ([] if factor == 1 else [factor, factor])


@pytest.mark.parametrize(
    ("name", "dtype", "storing"),
    [
        ("Llama", torch.float16, "rotary_into_cache"),
        ("Qwen2", torch.bfloat16, "rotary_into_cache"),
        ("Phi3", torch.bfloat16, "rotary_into_cache"),
        ("Qwen3", torch.bfloat16, "normed_rotary_into_cache"),
    ],
)
def test_a_layer_is_four_gemvs_and_its_attention(device, name, dtype, storing):
    stock = stock_model(name, device, dtype)
    with torch.inference_mode():
        assert_follows(convert(copy.deepcopy(stock)), stock, prompts(device, 1, "none"))
    assert taken() == {
        "gemv with a norm": 2 + 1,
        storing: 2,
        "gemv with a residual": 4,
        "gemv with a norm and a silu gate": 2,
        "a CUDA graph": 1,
    }


def test_a_routers_writes_in_place_do_not_stop_the_fusions(device):
    convert(stock_model("Mixtral", device)).generate(**prompts(device), max_new_tokens=2)
    assert taken()["rotary_into_cache"] == 2


def test_a_write_that_an_alias_sees_stays_a_write(device):
    class Aliasing(torch.nn.SiLU):
        def forward(self, x):
            alias = x.detach()
            x *= 3
            return super().forward(alias)

    stock = stock_model("Llama", device)
    stock.model.layers[0].mlp.act_fn = Aliasing()
    assert_follows(convert(copy.deepcopy(stock)), stock, prompts(device))
    assert taken() == {"a CUDA graph": 1}


def test_a_large_batch_takes_the_fused_gemms(device):
    stock = stock_model("Llama", device)
    assert_follows(convert(copy.deepcopy(stock)), stock, prompts(device, 17), 3)
    expected = {"joined_linear", "rotary_into_cache", "gated_linear", "linear_residual", "rms_norm"}
    assert set(taken()) == {*expected, "linear", "a CUDA graph"}


@pytest.mark.parametrize("padding", ["left", "holes"])
def test_the_buffers_grow_without_recording_again_and_stay_a_usual_cache(
    device, monkeypatch, padding
):
    monkeypatch.setattr(steps, "USUAL_ROOM", 3)
    monkeypatch.setattr(steps, "LEAST_ROOM", 3)
    stock = stock_model("Gemma2", device)
    model = convert(copy.deepcopy(stock))
    given = prompts(device, padding=padding)
    made = assert_follows(model, stock, given, 11)
    cache = made.past_key_values
    assert type(cache) is transformers.DynamicCache
    assert [layer.keys.shape[2] for layer in cache.layers] == [5, 19]
    recorded = taken()["a CUDA graph"]
    # The sliding layers' padding leaves their window, which changes the step's form at most twice.
    assert recorded <= 3
    mask = torch.nn.functional.pad(given["attention_mask"], (0, 11), value=1)
    assert_follows(
        model, stock, {"input_ids": made.sequences, "attention_mask": mask}, past_key_values=cache
    )
    assert_follows(model, stock, given, 11)
    assert taken()["a CUDA graph"] == recorded


def test_new_weights_and_adapters_are_those_that_run(device):
    peft = pytest.importorskip("peft")
    stock = stock_model("Llama", device)
    model = convert(copy.deepcopy(stock))
    given = prompts(device)
    assert_follows(model, stock, given)

    old_weight = weakref.ref(model.lm_head.weight)
    flipped = {name: each.flip(0) for name, each in stock.state_dict().items()}
    for each in (model, stock):
        each.load_state_dict(copy.deepcopy(flipped), assign=True)
    assert old_weight() is None
    assert_follows(model, stock, given)
    assert taken()["a CUDA graph"] == 1

    def adapted(base):
        torch.manual_seed(1)
        config = peft.LoraConfig(target_modules=["v_proj", "up_proj"], init_lora_weights=False)
        return peft.get_peft_model(base, config).eval()

    model = adapted(model)
    assert_follows(model, adapted(copy.deepcopy(stock)), given)
    with model.disable_adapter():
        assert_follows(model, stock, given)
    assert taken()["a CUDA graph"] == 3


def with_a_hook(model):
    model.model.norm.register_forward_hook(lambda module, inputs, output: -output)


def with_a_hidden_kernel(model):
    class Doubling(torch.nn.SiLU):
        def forward(self, x):
            x = x.clone()
            # As with a Triton kernel, no dispatch mode sees this.
            with torch.utils._python_dispatch._disable_current_modes():
                x.mul_(3)
            return super().forward(x)

    model.model.layers[0].mlp.act_fn = Doubling()


def with_a_branch(model):
    class Branching(torch.nn.SiLU):
        def forward(self, x):
            return super().forward(x) if x.abs().max() > 0 else x

    model.model.layers[0].mlp.act_fn = Branching()


def with_a_counter(model):
    class Counting(torch.nn.SiLU):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return super().forward(x)

    model.model.layers[0].mlp.act_fn = Counting()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_a_hook, "has a hook"),
        (with_a_hidden_kernel, "not PyTorch operators"),
        (with_a_branch, "reads a tensor on the host"),
        (with_a_counter, "changes the model's attributes"),
    ],
)
def test_a_step_that_cannot_be_replayed_runs_as_it_is_and_the_report_says_why(
    device, change, reason
):
    stock = stock_model("Llama", device)
    model = convert(copy.deepcopy(stock))
    given = prompts(device)
    assert_follows(model, stock, given, 2)
    change(stock)
    change(model)
    assert_follows(model, stock, given)
    assert reason in reasons("generate")


def test_hidden_states_are_returned_and_do_not_slow_later_calls(device):
    stock = stock_model("Llama", device)
    model = convert(copy.deepcopy(stock))
    made = assert_follows(model, stock, prompts(device), output_hidden_states=True)
    assert [len(each) for each in made.hidden_states] == [3] * 5
    assert_follows(model, stock, prompts(device))
    assert taken()["a CUDA graph"] == 1


def test_sampling_stopping_criteria_and_a_streamer_work(device):
    class Streamer(list):
        put = list.append

        def end(self):
            self.append(None)

    stock = stock_model("Llama", device)
    model = convert(copy.deepcopy(stock))
    given = prompts(device, 1)
    streamer = Streamer()
    made = assert_follows(model, stock, given, 6, do_sample=True, top_k=20, streamer=streamer)
    assert torch.cat(streamer[1:-1]).tolist() == made.sequences[0, 9:].tolist()
    assert streamer[-1] is None

    def at_twelve(tokens, _scores):
        return torch.full((1,), tokens.shape[1] == 12, device=tokens.device)

    assert model.generate(**given, max_new_tokens=9, stopping_criteria=[at_twelve]).shape == (1, 12)
    assert taken()["a CUDA graph"] == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 2},
        {"prompt_lookup_num_tokens": 2},
        {"use_cache": False},
        {"disable_compile": True},
        {"prefill_chunk_size": 4},
        {"prefill_chunk_size": 1},
    ],
    ids=str,
)
def test_the_other_modes_choose_the_stock_models_tokens(device, settings):
    stock = stock_model("Llama", device, torch.float16)
    given = prompts(device, 1) | {"max_new_tokens": 4}
    made = convert(copy.deepcopy(stock)).generate(**given, **settings)
    assert made.tolist() == stock.generate(**given, **settings).tolist()


def test_a_model_that_has_generated_is_freed_at_once_and_can_be_pickled(device):
    stock = stock_model("Qwen3", device)
    model = convert(copy.deepcopy(stock))
    assert_follows(model, stock, prompts(device))
    restored = pickle.loads(pickle.dumps(model))
    assert type(restored) is type(model) and type(model).__name__ == "Qwen3ForCausalLM"
    weight = weakref.ref(restored.lm_head.weight)
    restored.generate(**prompts(device), max_new_tokens=3)
    gc.disable()
    try:
        del restored
        assert weight() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("device", [GPU], indirect=True)
def test_threads_generate_at_once_and_memory_does_not_pile_up(device):
    stock = stock_model("Llama", device)
    model = convert(copy.deepcopy(stock))

    def generate(batch):
        given = prompts(device, batch)
        model.generate(**given, max_new_tokens=8, do_sample=True)
        return model.generate(**given, max_new_tokens=8).tolist()

    batches = [1, 2, 3] * 4
    alone = [generate(batch) for batch in batches[:3]]
    reserved = torch.cuda.memory_reserved()
    assert [generate(batch) for batch in batches] == alone * 4
    assert torch.cuda.memory_reserved() == reserved
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(generate, batches)) == alone * 4
    assert reasons("generate") == ""


def test_weights_that_the_decoding_layer_cannot_read_in_place_go_to_a_gemm(device):
    stock = stock_model("Llama", device)
    model = convert(copy.deepcopy(stock))
    for layer in model.model.layers:
        # As in a mapped checkpoint, the storage itself starts 8 bytes past a multiple of 16.
        weight = layer.mlp.down_proj.weight
        shifted = weight.new_empty(weight.numel() + 4)[4:].copy_(weight.detach().flatten())
        weight.data = torch.from_dlpack(shifted).view_as(weight)
        assert (weight.storage_offset(), weight.data_ptr() % 16) == (0, 8)
    assert_follows(model, stock, prompts(device))
    assert taken()["a CUDA graph"] == 1
    assert taken()["gemv with a residual"] == taken()["linear_residual"] == 2
