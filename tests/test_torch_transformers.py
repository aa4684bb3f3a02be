"""`attn_implementation="rooftile"`, beside Transformers' eager attention in FP32."""

import copy
import itertools

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from conftest import run_module  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch_device import answering_device, launches  # noqa: E402, F401
from transformers import masking_utils  # noqa: E402

from rooftile.torch.transformers_attention import attention  # noqa: E402
from rooftile.torch.transformers_masks import make_mask  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 24
WINDOW = 7
# Weights this large make each key matter.
SIZES = {
    "hidden_size": 128,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.1,
}
DECODER = SIZES | {
    "vocab_size": 96,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
DECODERS = {
    "llama": DECODER,
    "qwen3": DECODER,
    "mistral": DECODER | {"sliding_window": WINDOW},
    "gemma2": DECODER | ALTERNATING | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 48},
    "gemma3_text": DECODER | ALTERNATING | {"query_pre_attn_scalar": 48},
    "gpt_oss": DECODER | ALTERNATING | {"num_local_experts": 2, "num_experts_per_tok": 2},
}
CONFIGS = DECODERS | {
    "bert": SIZES | NO_DROPOUT | {"vocab_size": 96},
    "vit": SIZES | NO_DROPOUT | {"image_size": 20, "patch_size": 4},
    "whisper": {
        "vocab_size": 96,
        "d_model": 128,
        "num_mel_bins": 8,
        "max_source_positions": 30,
        "init_std": 0.1,
        "begin_suppress_tokens": None,
        **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
        "decoder_start_token_id": 1,
        **dict.fromkeys(["encoder_layers", "decoder_layers"], 1),
        **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 64),
    },
    "t5": {"vocab_size": 96, "d_model": 64, "d_ff": 64, "num_layers": 1, "num_heads": 2},
}


@pytest.fixture
def tokens(device):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(1, 96, (4, TOKENS), generator=generator).to(device)


@pytest.fixture
def padded(tokens):
    """On the left, on the right, with holes, and not at all."""
    mask = torch.ones_like(tokens)
    mask[0, :5] = 0
    mask[1, -4:] = 0
    mask[2, [0, 6, 7, 8, 15]] = 0
    return mask


def models(name, device, kind=transformers.AutoModel, **changes):
    """Ours, and the same weights under eager attention."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **CONFIGS[name] | changes)
    ours = kind.from_config(config, attn_implementation="rooftile", dtype=torch.float32)
    for part, weight in ours.named_parameters():
        if part.endswith("sinks"):
            torch.nn.init.normal_(weight, 2.0)
    eager = kind.from_config(copy.deepcopy(config), attn_implementation="eager")
    eager.load_state_dict(ours.state_dict())
    return ours.to(device).eval(), eager.to(device).eval()


@pytest.fixture(autouse=True)
def attention_alone_in_bf16(monkeypatch):
    """The rest of a model stays in FP32, so that its own rounding cannot hide a fault."""

    def rounded(module, query, key, value, *arguments, **named):
        halves = (each.bfloat16() for each in (query, key, value))
        return attention(module, *halves, *arguments, **named)[0].to(query.dtype), None

    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "rooftile", rounded)


def assert_near(got, expected, tolerance=0.02):
    """For each token, so that one wrong query shows."""
    errors = (got.float() - expected.float()).norm(dim=-1) / expected.float().norm(dim=-1)
    assert errors.max() <= tolerance


def assert_trains_alike(pair, inputs, real=..., eager_inputs=None):
    """Only the `real` tokens count, since eager attention gives a query that sees no key their mean."""
    outputs = []
    gradients = []
    for model, given in zip(pair, (inputs, eager_inputs or inputs), strict=True):
        output = model(**given).last_hidden_state[real]
        torch.manual_seed(1)
        (output * torch.randn_like(output)).sum().backward()
        outputs.append(output.detach())
        gradients.append({n: w.grad for n, w in model.named_parameters() if w.grad is not None})
    assert_near(*outputs)
    assert gradients[0].keys() == gradients[1].keys()
    for name, expected in gradients[1].items():
        size = expected.norm()
        # A bias's gradient is one sum over the tokens, which may cancel to nothing by chance. Its weight
        # has such a sum for each input, and they show the size that its rounding goes by.
        weight = gradients[1].get(name.removesuffix("bias") + "weight")
        if name.endswith("bias") and weight is not None and weight.ndim == 2:
            size = max(size, weight.norm() / weight.shape[1] ** 0.5)
        tolerance = 0.1 if name.endswith("bias") else 0.05
        assert (gradients[0][name] - expected).norm() <= tolerance * size, name


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_trains_on_a_padded_batch(device, tokens, padded, name):
    inputs = {"input_ids": tokens, "attention_mask": padded, "use_cache": False}
    pair = [model.train() for model in models(name, device)]
    assert_trains_alike(pair, inputs, real=padded.cumsum(1) > 0)


def test_bert_trains_on_a_padded_batch(device, tokens, padded):
    assert_trains_alike(models("bert", device), {"input_ids": tokens, "attention_mask": padded})


def test_vit_trains_on_the_plain_problem(device, launches):
    pair = models("vit", device)
    assert_trains_alike(pair, {"pixel_values": torch.randn(2, 3, 20, 20, device=device)})
    problems = {(each.problem.name, each.problem.mask_type) for each in launches}
    assert problems == {("attention_fwd_bf16", None), ("attention_bwd_bf16", None)}


def test_whisper_trains_on_a_padded_batch(device, tokens, padded):
    pair = models("whisper", device)
    inputs = {
        "input_features": torch.randn(4, 8, 60, device=device),
        "decoder_input_ids": tokens,
        "decoder_attention_mask": padded,
    }
    assert_trains_alike(pair, inputs, real=padded.cumsum(1) > 0)


def test_a_position_bias_joins_the_padding_and_has_no_gradient(device, tokens, padded):
    pair = models("t5", device)
    inputs = {
        "input_ids": tokens,
        "attention_mask": padded,
        "decoder_input_ids": tokens[:, :20],
        "decoder_attention_mask": padded[:, :20],
    }
    with pytest.raises(NotImplementedError, match="no gradient for a mask or a position bias"):
        pair[0](**inputs)
    for model in pair:
        for name, weight in model.named_parameters():
            weight.requires_grad_("relative_attention_bias" not in name)
    assert_trains_alike(pair, inputs, real=padded[:, :20].cumsum(1) > 0)


@pytest.mark.parametrize("way", ["position_ids", "cu_seq_lens", "cu_seq_lens and a mask"])
@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_packed_sequences_do_not_see_each_other(device, tokens, launches, name, way):
    lengths = [10, 1, 13, 24]
    positions = torch.cat([torch.arange(each) for each in lengths]).view(2, TOKENS).to(device)
    by_positions = {"input_ids": tokens[:2], "position_ids": positions, "use_cache": False}
    inputs = dict(by_positions)
    if way != "position_ids":
        starts = torch.tensor([0, *itertools.accumulate(lengths)], device=device)
        # With a cache, Transformers does not look for sequences in the positions.
        inputs |= {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts, "use_cache": True}
    if way.endswith("mask"):
        inputs["attention_mask"] = torch.ones_like(positions)
    assert_trains_alike(models(name, device), inputs, eager_inputs=by_positions)
    assert {"packed" in each.problem.name for each in launches} == {not way.endswith("mask")}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["llama", "mistral", "gpt_oss"])
def test_generate_on_two_prompts(device, tokens, padded, name, cache):
    ours, eager = models(name, device, transformers.AutoModelForCausalLM)
    mask = padded[::2, :20]
    made = ours.generate(
        tokens[::2, :20],
        attention_mask=mask,
        max_new_tokens=3,
        cache_implementation=cache,
        output_logits=True,
        return_dict_in_generate=True,
        disable_compile=True,
    )
    mask = torch.nn.functional.pad(mask, (0, 3), value=1)
    expected = eager(made.sequences, attention_mask=mask, position_ids=mask.cumsum(1) - 1).logits
    assert_near(torch.stack(made.logits, 1), expected[:, -4:-1])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generate_with_cross_attention_and_a_position_bias(device, tokens, padded, cache):
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    options |= {"min_new_tokens": 3, "max_new_tokens": 3, "decoder_start_token_id": 0}
    made = [
        model.generate(tokens, attention_mask=padded, cache_implementation=cache, **options)
        for model in models("t5", device, transformers.AutoModelForSeq2SeqLM)
    ]
    assert_near(*(torch.stack(each.logits) for each in made))


@torch.no_grad()
@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("is_static", [False, True])
def test_a_cache_is_filled_in_pieces(device, tokens, padded, is_static, is_padded):
    ours, eager = models("gemma3_text", device)
    config = ours.config
    past = transformers.DynamicCache(config=config)
    if is_static:
        past = transformers.StaticCache(config, 40)
    mask = padded if is_padded else torch.ones_like(padded)
    pieces = []
    for first, end in itertools.pairwise([0, 2, 3, 21, 22, 24]):
        given = mask[:, :end] if is_padded else None
        piece = ours(tokens[:, first:end], attention_mask=given, past_key_values=past)
        pieces.append(piece.last_hidden_state)
    real = mask.cumsum(1) > 0
    assert_near(torch.cat(pieces, 1)[real], eager(tokens, mask).last_hidden_state[real])


MASK_FUNCTIONS = {
    "causal": lambda _: masking_utils.causal_mask_function,
    "bidirectional": lambda _: masking_utils.bidirectional_mask_function,
    "window": lambda _: masking_utils.sliding_window_causal_mask_function(WINDOW),
    "two-sided": lambda _: masking_utils.sliding_window_bidirectional_mask_function(WINDOW),
    "chunks": lambda rows: masking_utils.chunked_causal_mask_function(WINDOW, rows[:, 0]),
    "images": lambda rows: masking_utils.or_masks(
        masking_utils.causal_mask_function, masking_utils.blockwise_overlay(rows - 1)
    ),
}


@pytest.mark.parametrize("kind", MASK_FUNCTIONS)
@pytest.mark.parametrize(
    ("queries", "q_offset", "kv_offset"),
    [(30, 0, 0), (3, 32, 5), (20, 4, 0), (20, torch.tensor(4), 0), (2, torch.tensor(9), 0)],
    ids=str,
)
def test_any_2d_mask_under_any_mask_function(device, kind, queries, q_offset, kv_offset):
    torch.manual_seed(0)
    keys = 30
    densities = torch.tensor([0.0, 0.1, 0.5, 0.9, 1.0], device=device)[:, None]
    seen = torch.rand(5, keys + kv_offset - 2, device=device) < densities
    function = MASK_FUNCTIONS[kind](torch.randint(3, (5, 40), device=device))
    q_offset = q_offset.to(device) if torch.is_tensor(q_offset) else q_offset
    arguments = (5, queries, keys, q_offset, kv_offset, function, seen)
    mask = make_mask(*arguments, device=device)
    dense = masking_utils.sdpa_mask(*arguments, allow_is_causal_skip=False, device=device)
    q = torch.randn(5, 2, queries, 64, device=device).bfloat16()
    k, v = torch.randn(2, 5, 2, keys, 64, device=device).bfloat16()
    out, _ = attention(None, q, k, v, mask)
    exact = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), dense)
    real = dense[:, 0].any(2)
    assert_near(out[real], exact.transpose(1, 2)[real])
    assert not out[~real].any()
    if kind in ("causal", "bidirectional", "window"):
        assert mask.seen.shape[1:3] == (1, 1)


def test_sparse_attention_sees_only_the_keys_that_it_lists(device):
    torch.manual_seed(0)
    q = torch.randn(2, 2, 20, 64, device=device).bfloat16()
    k, v = torch.randn(2, 2, 2, 30, 64, device=device).bfloat16()
    ranks = torch.rand(2, 20, 30, device=device).argsort(2)
    out, _ = attention(None, q, k, v, make_mask(2, 20, 30, 4), indices=ranks[..., :20].int())
    dense = (ranks.argsort(2) < 20).tril(4)[:, None]
    exact = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), dense)
    assert_near(out, exact.transpose(1, 2))


def test_a_model_that_computes_with_the_mask_gets_eagers(device, padded):
    arguments = {"attention_mask": padded.bool(), "dtype": torch.bfloat16, "device": device}
    ours = make_mask(4, TOKENS, TOKENS, **arguments)
    eager = masking_utils.eager_mask(4, TOKENS, TOKENS, **arguments)
    scores = torch.ones_like(eager)
    for use in (
        lambda mask: scores + mask,
        lambda mask: mask[:, 0] == 0,
        lambda mask: mask != 0,
        lambda mask: 1 - mask / 2,
        lambda mask: torch.cat([mask, scores], dim=-1),
        lambda mask: mask.to(torch.float32).expand(-1, 2, -1, -1),
        lambda mask: mask.to(device, non_blocking=True).clone(),
    ):
        torch.testing.assert_close(use(ours), use(eager), rtol=0, atol=0)


class NoReadsAndNoSquares(TorchDispatchMode):
    def __torch_dispatch__(self, function, _types, arguments=(), named=None):
        assert function is not torch.ops.aten._local_scalar_dense.default
        result = function(*arguments, **named or {})
        assert not (torch.is_tensor(result) and result.shape[-2:] == (TOKENS, TOKENS))
        return result


@pytest.mark.parametrize("name", ["gemma2", "bert"])
def test_padding_is_neither_read_nor_made_dense(device, tokens, padded, name):
    ours, eager = models(name, device)
    with NoReadsAndNoSquares():
        ours(tokens, attention_mask=padded)
        with pytest.raises(AssertionError):
            eager(tokens, attention_mask=padded)


@pytest.mark.parametrize("batch", ["padded", "packed"])
def test_training_compiles_whole(device, tokens, padded, launches, batch):
    ours, eager = models("gemma2", device)
    inputs = {"input_ids": tokens, "use_cache": False}
    real = ...
    if batch == "padded":
        inputs["attention_mask"] = padded
        real = padded.cumsum(1) > 0
    else:
        inputs["position_ids"] = torch.arange(TOKENS, device=device)[None] % 10
    torch.compiler.reset()
    ours.compile(fullgraph=True, backend="aot_eager")
    assert_trains_alike((ours, eager), inputs, real)
    assert {"packed" in each.problem.name for each in launches} == {batch == "packed"}
    assert {each.problem.windowed for each in launches} == {False, True}


@torch.no_grad()
def test_a_step_compiles_whole_with_the_mask_that_generate_makes(device, tokens, padded):
    ours, eager = models("llama", device, transformers.AutoModelForCausalLM)
    past = transformers.StaticCache(ours.config, 40)
    ours(tokens[:, :20], attention_mask=padded[:, :20], past_key_values=past)
    expected = eager(tokens, attention_mask=padded).logits
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    for place, stance in [(20, "default"), (21, "fail_on_recompile")]:
        inputs = ours.prepare_inputs_for_generation(
            tokens[:, place, None], past_key_values=past, attention_mask=padded[:, : place + 1]
        )
        with torch.compiler.set_stance(stance):
            assert_near(compiled(**inputs).logits[:, 0], expected[:, place])


def test_what_cannot_be_done_is_named(device, tokens):
    ours, _ = models("llama", device, attention_dropout=0.1)
    x = torch.ones(1, 1, 4, 64, device=device, dtype=torch.bfloat16)
    for attempt, message in (
        (lambda: ours.train()(tokens), "no dropout"),
        (lambda: ours.eval()(tokens, output_attentions=True), "no output_attentions"),
        (lambda: attention(None, x, x, x, None, block_indices=tokens), "no block_indices"),
        (lambda: attention(None, *[x.float()] * 3, None), "or call it under torch.autocast"),
    ):
        with pytest.raises(NotImplementedError, match=message):
            attempt()


@torch.no_grad()
def test_a_real_checkpoint_scores_a_padded_batch_as_the_stock_model_does(device, monkeypatch):
    monkeypatch.setitem(transformers.AttentionInterface._global_mapping, "rooftile", attention)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(CHECKPOINT, padding_side="left")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            CHECKPOINT, dtype=torch.bfloat16, num_hidden_layers=4
        ).to(device)
    except OSError as error:
        pytest.skip(f"cannot download {CHECKPOINT}: {error}")
    texts = [
        "The capital of France is Paris.",
        "A roofline shows whether a kernel is bound by memory or by arithmetic, and by how much.",
    ]
    batch = tokenizer(texts, padding=True, return_tensors="pt").to(device)
    real = batch["attention_mask"].bool()
    assert not real.all()

    def scores(implementation):
        model.set_attn_implementation(implementation)
        return model(**batch).logits[real].float().log_softmax(1)

    ours = scores("rooftile")
    stock = scores("sdpa")
    model.float()
    exact = scores("eager")
    assert (ours - exact).norm() <= 1.5 * (stock - exact).norm() <= 0.05 * exact.norm()


def test_importing_rooftile_registers_it_without_importing_transformers(tmp_path):
    (tmp_path / "program.py").write_text(
        "import sys\n"
        "import rooftile.torch\n"
        "assert 'transformers' not in sys.modules\n"
        "from transformers import AttentionInterface, AttentionMaskInterface\n"
        "assert 'rooftile' in AttentionInterface() and 'rooftile' in AttentionMaskInterface()\n"
    )
    done = run_module("program", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
