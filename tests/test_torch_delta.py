"""flash-linear-attention's call and Transformers' layers on the gated delta rule's problems.

On the CPU the problem's reference takes the kernels' place, and tests/test_delta.py emulates those.
"""

import copy
import inspect
import pickle
import sys
from itertools import pairwise

import pytest

torch = pytest.importorskip("torch")

from torch_device import answering_device, launches  # noqa: E402, F401

import rooftile.torch as ours  # noqa: E402
from rooftile.torch import delta_operators  # noqa: E402

# ruff: noqa: F811  (the fixtures are imported)

NORMALISED = {"use_qk_l2norm_in_kernel": True}


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    for operator in (delta_operators.FORWARD, delta_operators.GRADIENTS, delta_operators.STEP):
        operator._replayed.forget()


def tokens(device, batch=2, length=9, key_size=64, value_size=64, dtype=torch.float16):
    """One key head and two value heads."""
    q, k = torch.randn(2, batch, length, 1, key_size, device=device, dtype=dtype) / 12
    v = torch.randn(batch, length, 2, value_size, device=device, dtype=dtype)
    g = -torch.rand(batch, length, 2, device=device) / 4
    return [q, k, v, g, torch.rand(batch, length, 2, device=device, dtype=dtype)]


def recurrence(q, k, v, g, beta, state, scale=None, normalises=False):
    if normalises:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    out = []
    for t in range(v.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        key = k[:, t, :, :, None]
        update = beta[:, t, :, None] * (v[:, t] - (key * state).sum(-2))
        state = state + key * update[..., None, :]
        out.append((q[:, t, :, :, None] * state).sum(-2) * (scale or q.shape[-1] ** -0.5))
    return torch.stack(out, 1), state


def assert_near(got, exact, share=4e-3):
    assert got.shape == exact.shape
    assert (got.double() - exact).norm() <= share * exact.norm()


def compare(function, reference, inputs):
    """Results and gradients, beside float64."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    wide = [x.detach().double().requires_grad_() for x in inputs]
    results = function(*leaves)
    exact = reference(*wide)
    weights = [torch.randn_like(result) for result in results]
    gradients = torch.autograd.grad(results, leaves, weights)
    exact_gradients = torch.autograd.grad(exact, wide, [each.double() for each in weights])
    for got, wanted in zip((*results, *gradients), (*exact, *exact_gradients), strict=True):
        assert_near(got, wanted)


@pytest.mark.parametrize("normalises", [False, True])
@pytest.mark.parametrize("sizes", [(64, 64), (24, 80)])
def test_results_and_all_six_gradients(device, sizes, normalises):
    state = torch.randn(2, 2, *sizes, device=device)
    compare(
        lambda *x: ours.chunk_gated_delta_rule(*x[:5], 0.5, x[5], True, normalises),
        lambda *x: recurrence(*x, 0.5, normalises),
        [*tokens(device, 2, 9, *sizes), state],
    )


@pytest.mark.parametrize("used", [0, 1], ids=["output", "final state"])
def test_one_result_may_be_left_unused(device, used):
    def function(*x):
        # The query has no part in the state.
        return [ours.chunk_gated_delta_rule(query, *x, output_final_state=True)[used]]

    query, *rest = tokens(device)
    compare(function, lambda *x: [recurrence(query.double(), *x, torch.zeros(()))[used]], rest)


def test_packed_sequences(device):
    starts = [0, 4, 5, 9]
    cu_seqlens = torch.tensor(starts, device=device)

    def reference(*inputs):
        *arrays, states = inputs
        parts = [
            recurrence(*(x[:, first:end] for x in arrays), states[n : n + 1])
            for n, (first, end) in enumerate(pairwise(starts))
        ]
        return torch.cat([out for out, _ in parts], 1), torch.cat([state for _, state in parts])

    compare(
        lambda *x: ours.chunk_gated_delta_rule(*x[:5], None, x[5], True, cu_seqlens=cu_seqlens),
        reference,
        [*tokens(device, 1), torch.randn(3, 2, 64, 64, device=device)],
    )


def test_raw_gates_and_a_transposed_state(device):
    def function(q, k, v, g, beta, state, rate, bias):
        return ours.chunk_gated_delta_rule(
            q,
            k,
            v,
            g,
            beta,
            initial_state=state,
            output_final_state=True,
            use_beta_sigmoid_in_kernel=True,
            allow_neg_eigval=True,
            state_v_first=True,
            use_gate_in_kernel=True,
            A_log=rate,
            dt_bias=bias,
        )

    def reference(q, k, v, g, beta, state, rate, bias):
        g = -rate.exp() * torch.nn.functional.softplus(g + bias)
        out, state = recurrence(q, k, v, g, 2 * beta.sigmoid(), state.mT)
        return out, state.mT

    rate, bias = -torch.rand(2, 2, device=device)
    state = torch.randn(2, 2, 64, 32, device=device)
    compare(function, reference, [*tokens(device, key_size=32), state, rate, bias])


def test_a_step_updates_a_slice_of_a_cache_in_place(device):
    inputs = tokens(device, length=2)
    cache = torch.randn(2, 3, 2, 64, 64, device=device)
    exact_cache = cache.double()
    for _ in range(2):
        out = ours.gated_delta_rule_step(*inputs, cache[:, 1], **NORMALISED)
        wide = [x.double() for x in inputs]
        exact, exact_cache[:, 1] = recurrence(*wide, exact_cache[:, 1], normalises=True)
        assert_near(out, exact)
        assert_near(cache, exact_cache, 1e-6)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_steps_replay_from_a_cuda_graph(device):
    inputs = tokens(device, length=1)
    eager, replayed = torch.zeros(2, 2, 2, 64, 64, device=device)
    for _ in range(3):
        wanted = ours.gated_delta_rule_step(*inputs, eager)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ours.gated_delta_rule_step(*inputs, replayed)
    for _ in range(3):
        graph.replay()
    assert torch.equal(out, wanted) and torch.equal(replayed, eager)


@pytest.mark.gpu
@pytest.mark.xdist_group("gpu")
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_launches_that_overlap_replay_from_a_cuda_graph(device):
    """One sequence's launches overlap, and those of two do not."""
    q, k, v, g, beta = tokens(device, 2, 2000, 128, 128)
    both = [q, k, *(x.repeat_interleave(16, dim=2) for x in (v, g, beta))]
    wanted, _ = ours.chunk_gated_delta_rule(*both, **NORMALISED)
    inputs = [x[:1].clone() for x in both]
    ours.chunk_gated_delta_rule(*inputs, **NORMALISED)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, _ = ours.chunk_gated_delta_rule(*inputs, **NORMALISED)
    for sequence in (1, 0, 1):
        for x, source in zip(inputs, both, strict=True):
            x.copy_(source[sequence])
        graph.replay()
        assert torch.equal(out[0], wanted[sequence])


def test_it_compiles_whole(device):
    def loss(*inputs):
        out, state = ours.chunk_gated_delta_rule(*inputs, output_final_state=True, **NORMALISED)
        return out.float().square().sum() + state.square().sum()

    leaves = [x.requires_grad_() for x in tokens(device, length=3)]
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    wanted = torch.autograd.grad(loss(*leaves), leaves)
    torch.testing.assert_close(torch.autograd.grad(compiled(*leaves), leaves), wanted)


def test_the_forward_call_refuses_what_cannot_be_done():
    q, k, v, g, beta = inputs = tokens("cpu")
    starts = torch.tensor([0, 9])
    for change, error, words in (
        ({"cp_context": object()}, NotImplementedError, "cp_context"),
        ({"return_intermediate_states": True}, NotImplementedError, "return_intermediate_states"),
        ({"head_first": True}, NotImplementedError, "head_first"),
        ({"use_graph": True, "cu_seqlens": starts}, NotImplementedError, "use_graph"),
        ({"v": v.repeat(1, 1, 1, 3)}, NotImplementedError, "heads of up to 128"),
        (
            {"q": q.float(), "k": k.float(), "v": v.float()},
            NotImplementedError,
            "not torch.float32",
        ),
        ({"k": k[:, 1:]}, ValueError, "q and k must be"),
        ({"g": g[..., :1]}, ValueError, r"g must be a tensor of \(2, 9, 2\)"),
        ({"cu_seqlens": starts}, ValueError, "the batch must be 1"),
        ({"initial_state": torch.zeros(1, 2, 64, 64)}, ValueError, "initial_state must be"),
        ({"allow_neg_eigval": True}, ValueError, "needs use_beta_sigmoid_in_kernel"),
        ({"use_gate_in_kernel": True}, ValueError, "needs A_log"),
    ):
        arguments = {"q": q, "k": k, "v": v, "g": g, "beta": beta} | change
        with pytest.raises(error, match=words):
            ours.chunk_gated_delta_rule(**arguments)
    state = torch.zeros(2, 2, 64, 64)
    with pytest.raises(NotImplementedError, match="state must be float32"):
        ours.gated_delta_rule_step(*inputs, state.half())
    with pytest.raises(NotImplementedError, match="has no gradient"):
        ours.gated_delta_rule_step(*inputs, state.requires_grad_())


@pytest.fixture
def qwen(device, monkeypatch):
    """A tiny Qwen3.5 in FP32 that runs Transformers' own fallback."""
    transformers = pytest.importorskip("transformers")
    from rooftile.torch.transformers_delta import CHUNKED, RECURRENT

    config = transformers.Qwen3_5TextConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=32,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        linear_key_head_dim=64,
        linear_value_head_dim=64,
        initializer_range=0.2,
    )
    stock = transformers.Qwen3_5ForCausalLM(config).to(device)
    # Gates that remember, or the state would hardly count.
    torch.nn.init.constant_(stock.model.layers[0].linear_attn.A_log, -3)
    file = sys.modules[type(stock).__module__]
    for name in (CHUNKED, RECURRENT):
        # Transformers would call fla-core where that is installed.
        monkeypatch.setattr(file, name, inspect.unwrap(getattr(file, name)))
    return stock


def with_converted_layer(stock):
    """The other modules keep their own code, so that only the rule differs."""
    from rooftile.torch.llama import convert

    converted_layer = convert(copy.deepcopy(stock)).model.layers[0].linear_attn
    model = copy.deepcopy(stock)
    model.model.layers[0].linear_attn.__class__ = type(converted_layer)
    return model


@pytest.fixture
def models(qwen):
    """In FP16, where a comparison is eight times as sharp as in BF16."""
    return qwen.half(), with_converted_layer(qwen)


def rules_among(launches):
    names = [each.problem.name for each in launches]
    return [name.removeprefix("gated_delta_") for name in names if name.startswith("gated_delta")]


@pytest.mark.parametrize(
    ("dtype", "rules"),
    [
        (torch.bfloat16, ["bf16", "decode_bf16", "decode_bf16"]),
        (torch.float16, ["f16", "decode_f16", "decode_f16"]),
    ],
)
def test_convert_generates_on_our_kernels(device, qwen, launches, dtype, rules):
    from rooftile.torch.llama import convert

    stock = qwen.to(dtype)
    result = convert(copy.deepcopy(stock)).generate(
        torch.randint(50, (1, 6), device=device),
        max_new_tokens=3,
        output_logits=True,
        return_dict_in_generate=True,
    )
    assert rules_among(launches) == rules
    with torch.no_grad():
        wanted = stock(result.sequences[:, :-1]).logits[:, -3:]
    assert_near(torch.stack(result.logits, 1), wanted.double(), 10 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("cause", ["packing in a batch", "an older GPU"])
def test_a_converted_layer_leaves_to_transformers_what_only_that_can_do(
    device, qwen, launches, monkeypatch, cause
):
    from rooftile.torch.transformers_delta import CHUNKED, CONVERTED

    with_converted_layer(qwen.half())
    rule = getattr(sys.modules[type(qwen).__module__], CHUNKED)
    q, k, v, g, beta = tokens(device)
    tensors = (q.repeat(1, 1, 2, 1), k.repeat(1, 1, 2, 1), v)
    state = torch.randn(2, 2, 64, 64, device=device)
    options = {"g": g, "beta": beta, "initial_state": state, **NORMALISED}
    if cause == "packing in a batch":
        options["cu_seqlens"] = torch.tensor([0, 9, 18], device=device)
    if cause == "an older GPU":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr("rooftile.torch.transformers_delta.is_hopper", lambda _: False)
    out, _ = rule(*tensors, **options, **{CONVERTED: True})
    assert not launches
    assert out.isfinite().all() and torch.equal(out, rule(*tensors, **options)[0])


def test_a_model_matches_transformers_in_logits_and_gradients(device, models, launches):
    ids = torch.randint(50, (1, 70), device=device)
    results = []
    for model, launched in zip(models, (0, 2), strict=True):
        output = model(ids, labels=ids, use_cache=False)
        # As FP16 training does, so that small gradients do not underflow.
        (256 * output.loss).backward()
        results.append([output.logits, *(each.grad for each in model.parameters())])
        assert len(launches) == launched
    for wanted, got in zip(*results, strict=True):
        assert_near(got, wanted.double(), 1e-2)


def test_a_model_trains_to_the_same_loss(device, models):
    ids = torch.randint(50, (1, 12), device=device)
    losses = []
    for model in models:
        optimiser = torch.optim.SGD(model.float().parameters(), lr=0.05)
        for _ in range(6):
            with torch.autocast(device, torch.float16):
                loss = model(ids, labels=ids, use_cache=False).loss
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    assert losses[5] < losses[0] / 2
    assert losses[6:] == pytest.approx(losses[:6], rel=2e-2)


@torch.no_grad()
def test_a_model_decodes_from_its_cache_after_it_is_unpickled(device, models, launches):
    stock, converted = models
    converted = pickle.loads(pickle.dumps(converted))
    ids = torch.randint(50, (2, 10), device=device)
    cache = None
    logits = []
    for part in ids.split([5, 1, 1, 3], dim=1):
        output = converted(part, past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        logits.append(output.logits)
    assert rules_among(launches) == ["f16", "decode_f16", "decode_f16", "f16"]
    assert_near(torch.cat(logits, 1), stock(ids).logits.double(), 1e-2)
