"""rooftile.torch's fused steps, and Transformers' Llama on them."""

import copy
import pickle

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from torch_device import GPU, beside_float64, device  # noqa: E402, F401
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb  # noqa: E402

import rooftile.torch as ours  # noqa: E402
from rooftile.torch.llama import convert  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
pytestmark = pytest.mark.xdist_group("llama")


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16)


@pytest.fixture(scope="module")
def stock(device):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=64,
        intermediate_size=72,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.15,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, weight in model.requires_grad_(False).named_parameters():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    return model.to(device).eval()


@pytest.fixture
def tokens(device):
    return torch.randint(96, (2, 23), generator=torch.Generator().manual_seed(0)).to(device)


def test_each_fused_step_is_its_formula(normal):
    def swiglu(x, weight):
        gate, value = (x @ weight.T).chunk(2, -1)
        return torch.nn.functional.silu(gate) * value

    def rotary(x, cos, sin):
        return apply_rotary_pos_emb(x, x, cos, sin, 2)[0]

    beside_float64(ours.swiglu_linear, swiglu, normal(2, 5, 64), normal(144, 64), tolerance=2**-7)
    added = normal(2, 5, 64), normal(24, 64), normal(2, 24, 5).mT
    beside_float64(ours.linear_residual, lambda x, w, r: x @ w.T + r, *added, tolerance=2**-8)
    angles = normal(1, 5, 16), normal(1, 5, 16)
    beside_float64(
        ours.rotary_embedding, rotary, normal(2, 5, 8, 16)[:, :, 1:4], *angles, tolerance=2**-8
    )
    x = normal(5, 64)
    residual = normal(64, 5).T
    weight = normal(64)
    sums = x + residual
    normalised = ours.rms_norm_residual(x, residual, weight, 1e-5)
    assert torch.equal(residual, sums)
    torch.testing.assert_close(normalised, torch.nn.functional.rms_norm(sums, (64,), weight, 1e-5))


@pytest.mark.parametrize("device", [GPU], indirect=True)
def test_a_rotary_output_past_2_to_the_31_is_whole(normal):
    """The output is contiguous, and a probe's float64 answer of this size would not fit in memory."""
    x = normal(129, 4096, 32, 128)
    angles = (normal(4096, 128), normal(4096, 128))
    out = ours.rotary_embedding(x, *angles)
    assert out.numel() > 2**31
    for batch in (0, 128):
        assert torch.equal(out[batch], ours.rotary_embedding(x[batch, None], *angles)[0])


def test_they_are_operators(normal):
    x = normal(2, 5, 4, 16)
    operators = torch.ops.rooftile
    caches = normal(2, 7, 1, 16), normal(2, 7, 1, 16)
    lengths = torch.tensor([5, 5], dtype=torch.int32, device=x.device)
    options = ("decoding", False, "bottom_right", None, None, None, None)
    for operator, arguments in (
        (operators.swiglu_linear, (normal(2, 5, 64), normal(144, 64))),
        (operators.rms_norm_residual, (normal(5, 64), normal(5, 64), normal(64), 1e-5)),
        (operators.rotary_embedding, (x, normal(5, 16), normal(5, 16))),
        (operators.linear_residual, (normal(2, 5, 64), normal(24, 64), normal(2, 5, 24))),
        (operators.rotary_into_cache, (x, normal(5, 16), normal(5, 16), lengths, *caches)),
        (operators.decoding, (x[:, :1], x[:, :, :2], x[:, :, 2:], lengths, *[None] * 5, *options)),
    ):
        torch.library.opcheck(operator, arguments)


@pytest.mark.parametrize("is_static", [False, True])
def test_prefill_and_decoding_are_as_near_to_fp32_as_the_stock_model(stock, tokens, is_static):
    def logits(model):
        past = (
            transformers.StaticCache(model.config, 40) if is_static else transformers.DynamicCache()
        )
        pieces = tokens.split([10, 3, 9, 1], 1)
        return torch.cat([model(each, past_key_values=past).logits for each in pieces], 1).float()

    exact = copy.deepcopy(stock).float()(tokens).logits
    errors = [(logits(model) - exact).norm() for model in (convert(copy.deepcopy(stock)), stock)]
    assert errors[0] <= 1.5 * errors[1] <= 0.1 * exact.norm()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_gives_the_logits_of_a_plain_forward_pass(stock, tokens, cache):
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    made = convert(copy.deepcopy(stock)).generate(
        tokens[:, :10], min_new_tokens=2, max_new_tokens=2, cache_implementation=cache, **options
    )
    exact = copy.deepcopy(stock).float()(made.sequences).logits[:, -3:-1]
    assert (torch.stack(made.logits, 1) - exact).norm() <= 0.05 * exact.norm()


def test_the_mask_that_generate_hands_back_compiles(stock, tokens):
    model = convert(copy.deepcopy(stock))
    past = transformers.StaticCache(model.config, 40)
    model(tokens[:, :10], past_key_values=past)
    inputs = model.prepare_inputs_for_generation(
        tokens[:, 10:11], past_key_values=past, attention_mask=torch.ones_like(tokens[:, :11])
    )
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    expected = stock(tokens[:, :11]).logits[:, -1:]
    assert inputs["attention_mask"].lengths.tolist() == [11, 11]
    assert (compiled(**inputs).logits - expected).norm() <= 0.05 * expected.norm()


def test_the_weights_and_hidden_states_stay_the_models_own(stock, tokens):
    model = copy.deepcopy(convert(copy.deepcopy(stock)))
    tokens = tokens[:, :10]
    torch.testing.assert_close(model.state_dict(), stock.state_dict(), rtol=0, atol=0)
    states = model(tokens, output_hidden_states=True).hidden_states
    assert len(states) == 3 and torch.equal(states[0], stock.model.embed_tokens(tokens))
    for layer in model.model.layers:
        layer.self_attn.v_proj.weight.data = torch.zeros_like(layer.self_attn.v_proj.weight)
        layer.mlp.up_proj.weight.zero_()
    assert torch.equal(model(tokens, output_hidden_states=True).hidden_states[1], states[0])


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_full_static_cache_is_an_error(stock, tokens):
    """On a GPU it is a failed assertion, which would end the other tests too."""
    model = convert(copy.deepcopy(stock))
    past = transformers.StaticCache(stock.config, 10)
    model(tokens[:, :10], past_key_values=past)
    with pytest.raises(RuntimeError, match="the static cache is full"):
        model(tokens[:, :1], past_key_values=past)


def test_a_padded_batch_generates_as_each_prompt_alone(stock, tokens):
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    mask = torch.ones_like(tokens[:, :10]).triu()
    made = convert(copy.deepcopy(stock)).generate(tokens[:, :10], attention_mask=mask, **options)
    exact = copy.deepcopy(stock).float()(made.sequences[1:, 1:]).logits[0, -3:-1]
    assert (torch.stack(made.logits, 1)[1] - exact).norm() <= 0.05 * exact.norm()


def assert_same_logits(model, reference, tokens, **options):
    expected = reference(tokens).logits.float()
    assert (model(tokens, **options).logits - expected).norm() <= 0.05 * expected.norm()


@pytest.mark.parametrize("implementation", ["rooftile", "sdpa", "eager"])
def test_it_pads_and_trains_on_whichever_attention_is_chosen_afterwards(
    stock, tokens, implementation
):
    model = convert(copy.deepcopy(stock))
    model.set_attn_implementation(implementation)
    past = transformers.StaticCache(model.config, 40)
    assert_same_logits(model, stock, tokens[:, :10], past_key_values=past)
    padded = torch.ones_like(tokens[:, :10]).triu()
    logits = model(tokens[:, :10], attention_mask=padded).logits[1, -1].float()
    expected = stock(tokens[1:, 1:10]).logits[0, -1]
    assert (logits - expected).norm() <= 0.05 * expected.norm()
    gradients = []
    for each in (model, copy.deepcopy(stock)):
        weight = each.model.layers[0].self_attn.q_proj.weight.requires_grad_()
        each(tokens[:, :10], labels=tokens[:, :10]).loss.backward()
        gradients.append(weight.grad)
    assert (gradients[0] - gradients[1]).norm() <= 0.1 * gradients[1].norm()


def with_lora(model, folder):
    peft = pytest.importorskip("peft")
    torch.manual_seed(1)
    targets = ["q_proj", "v_proj", "up_proj", "down_proj"]
    config = peft.LoraConfig(target_modules=targets, init_lora_weights=False)
    peft.get_peft_model(copy.deepcopy(model).cpu(), config).save_pretrained(folder)
    return peft.PeftModel.from_pretrained(model, folder)


def with_hooks(model, _folder):
    for layer in model.model.layers:
        layer.self_attn.q_proj.register_forward_hook(lambda module, inputs, output: -output)
        layer.mlp.gate_proj.register_forward_pre_hook(lambda module, inputs: 2 * inputs[0])
        layer.post_attention_layernorm.register_forward_hook(lambda *seen: seen[2].flip(-1))
        layer.mlp.register_forward_hook(lambda module, inputs, output: output / 2)
    return model


def with_parametrizations(model, _folder):
    for layer in model.model.layers:
        for module in (layer.self_attn.v_proj, layer.mlp.up_proj, layer.post_attention_layernorm):
            torch.nn.utils.parametrize.register_parametrization(module, "weight", torch.nn.ReLU())
    return model


def with_accelerates_hooks(model, _folder):
    """They replace each module's `forward`, and hold its weights between calls."""
    accelerate = pytest.importorskip("accelerate")

    class Negate(accelerate.hooks.ModelHook):
        def post_forward(self, module, output):
            return -output

    accelerate.cpu_offload(model, model.device)
    for layer in model.model.layers:
        accelerate.hooks.add_hook_to_module(layer.self_attn.v_proj, Negate(), append=True)
    return model


@pytest.mark.parametrize("is_converted_first", [True, False])
@pytest.mark.parametrize(
    "change", [with_lora, with_hooks, with_parametrizations, with_accelerates_hooks]
)
def test_what_is_added_to_the_model_runs(stock, tokens, tmp_path, change, is_converted_first):
    tokens = tokens[:, :10]
    reference = change(copy.deepcopy(stock), tmp_path)
    if is_converted_first:
        model = change(convert(copy.deepcopy(stock)), tmp_path)
    else:
        model = convert(change(copy.deepcopy(stock), tmp_path))
    assert_same_logits(model, reference, tokens)
    past = transformers.StaticCache(stock.config, 40)
    assert_same_logits(model, reference, tokens[:, :3], past_key_values=past)
    with pytest.raises(AssertionError):
        assert_same_logits(model, stock, tokens)


def test_a_global_hook_sees_every_module_and_may_keep_what_it_sees(stock, tokens):
    def outputs_of(model):
        names = {module: name for name, module in model.named_modules()}
        kept = []

        def keep(module, inputs, output):
            first = output[0] if isinstance(output, tuple) else output
            if torch.is_tensor(first):
                kept.append((names[module], first, first.clone()))

        with torch.nn.modules.module.register_module_forward_hook(keep):
            model(tokens[:, :10])
        return kept

    pairs = zip(outputs_of(convert(copy.deepcopy(stock))), outputs_of(stock), strict=True)
    for (name, output, copied), (stock_name, expected, _) in pairs:
        assert name == stock_name
        assert torch.equal(output, copied), name
        assert (output - expected).norm() <= 0.05 * expected.norm(), name


def test_assigned_weights_are_those_that_run_when_compiled(stock, tokens):
    other = copy.deepcopy(stock)
    for weight in other.parameters():
        weight.copy_(weight.flip(0))
    model = convert(copy.deepcopy(stock))
    model.load_state_dict(other.state_dict(), assign=True)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_logits(compiled, other, tokens[:, :10])


def test_converting_touches_no_parameter(stock):
    model = copy.deepcopy(stock)
    before = [(id(each), each.data_ptr()) for each in model.parameters()]
    assert [(id(each), each.data_ptr()) for each in convert(model).parameters()] == before


def test_every_saver_writes_every_weight(stock, tokens, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    safetensors = pytest.importorskip("safetensors.torch")
    model = convert(copy.deepcopy(stock))
    logits = model(tokens[:, :10]).logits
    safetensors.save_model(model, tmp_path / "model.safetensors")
    accelerate.Accelerator().save_model(model, tmp_path / "accelerate")
    model.save_pretrained(tmp_path / "transformers")
    for folder in (tmp_path, tmp_path / "accelerate", tmp_path / "transformers"):
        saved = safetensors.load_file(folder / "model.safetensors")
        torch.testing.assert_close(saved, stock.state_dict(), rtol=0, atol=0, check_device=False)
    assert torch.equal(pickle.loads(pickle.dumps(model))(tokens[:, :10]).logits, logits)


@pytest.mark.parametrize("device", [GPU], indirect=True)
@pytest.mark.parametrize("step", [1, 8])
def test_a_step_on_a_static_cache_replays_in_a_graph(stock, tokens, step):
    model = convert(copy.deepcopy(stock))
    past = transformers.StaticCache(model.config, 40)
    held = tokens[:, :step].clone()
    model(held, past_key_values=past)
    model(held, past_key_values=past)
    past.reset()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model(held, past_key_values=past).logits
    expected = stock(tokens[:, : 2 * step]).logits.float()
    for piece, its_logits in zip(tokens.split(step, 1), expected.split(step, 1), strict=False):
        held.copy_(piece)
        graph.replay()
        assert (logits - its_logits).norm() <= 0.05 * its_logits.norm()


def test_a_model_in_fp32_is_refused_by_name(stock):
    with pytest.raises(NotImplementedError, match=r"bfloat16 or float16, not in torch\.float32"):
        convert(copy.deepcopy(stock).float())
