"""The backend's rewrites, on graphs that are traced as Inductor traces them and then run as they are.

tests/gpu/test_backend.py has Inductor's own code generation.
"""

import tomllib
from collections import Counter
from importlib.metadata import EntryPoint

import pytest

torch = pytest.importorskip("torch")

from answered_device import device, normal  # noqa: E402, F401
from backend_models import (  # noqa: E402
    FORCE,
    assert_as_accurate_as_stock,
    padded_batch,
    reasons,
    taken,
    transformer,
)
from conftest import ROOT  # noqa: E402
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch._inductor.custom_graph_pass import CustomGraphPass  # noqa: E402
from torch._inductor.decomposition import select_decomp_table  # noqa: E402
from torch._inductor.fx_passes.post_grad import remove_noop_ops, view_to_reshape  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from rooftile.torch import backend  # noqa: E402
from rooftile.torch.backend import fp32, inductor, options, policy, tables  # noqa: E402

# ruff: noqa: F811  (the fixtures are imported)


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    """Takes Inductor's place, and keeps each rewritten ATen graph. The CPU passes for a Hopper GPU."""
    made = []

    def compile_fx(module, example_inputs, config_patches):
        def rewrite(traced, _inputs):
            remove_noop_ops(traced.graph)
            view_to_reshape(traced)
            config_patches[inductor.HOOK](traced.graph)
            traced.recompile()
            made.append(traced.graph)
            return make_boxed_func(traced)

        def partition(joint, *arguments, **keywords):
            config_patches[inductor.JOINT_HOOK](joint.graph)
            return min_cut_rematerialization_partition(joint, *arguments, **keywords)

        return aot_autograd(
            fw_compiler=rewrite,
            decompositions=select_decomp_table(),
            partition_fn=partition,
            keep_inference_input_mutations=True,
        )(module, example_inputs)

    monkeypatch.setattr(inductor, "compile_fx", compile_fx)
    monkeypatch.setattr(options, "is_hopper", lambda device: True)
    torch.compiler.reset()
    backend.clear_report()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield made


def compiled(function, options=FORCE, dynamic=False):
    return torch.compile(
        function, backend="rooftile", fullgraph=True, dynamic=dynamic, options=options
    )


def operators(graph):
    """How often it calls each of ours, and PyTorch's GEMMs."""
    names = [str(node.target).removesuffix(".default") for node in graph.nodes]
    ours = [each.removeprefix("rooftile.") for each in names if each.startswith("rooftile.")]
    return Counter(ours + [each for each in names if each in ("aten.mm", "aten.addmm")])


def assert_like_eager(function, *inputs, compiled_function=None):
    """In its results, their strides, and the gradients if there are any."""
    outcomes = []
    for each in (compiled_function or compiled(function), function):
        result = each(*inputs)
        results = list(result) if isinstance(result, tuple) else [result]
        if results[0].requires_grad:
            leaves = [x for x in inputs if x.requires_grad]
            results += torch.autograd.grad(results[0].float().square().sum(), leaves)
        outcomes.append(results)
    assert outcomes[0][0].stride() == outcomes[1][0].stride()
    for got, expected in zip(*outcomes, strict=True):
        size = expected.abs().max().item()
        torch.testing.assert_close(got, expected, rtol=0, atol=2**-5 * size)


def written_out_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * torch.pow(x, 3.0))))


@torch.no_grad()
def test_an_activation_is_known_by_what_it_computes(normal, graphs):
    fused = [F.relu, F.silu, lambda x: F.gelu(x, approximate="tanh"), written_out_gelu, F.gelu]
    near_misses = [
        lambda x: x * torch.sigmoid(1.702 * x),
        lambda x: x.clamp(0, 1e4),
        lambda x: x.half().relu().bfloat16(),
    ]

    def layers(x, weight, bias):
        results = [
            each(F.linear(x + at, weight, bias)) for at, each in enumerate(fused + near_misses)
        ]
        return *results, F.linear(-x, weight).relu()

    assert_like_eager(layers, normal(2, 3, 16), normal(24, 16), normal(24))
    assert operators(graphs[0]) == {"linear_activation": 6, "linear": 3}
    assert taken() >= {"linear_activation with gelu", "linear_activation with exact_gelu"}
    assert "only ReLU, SiLU and GELU" in reasons("activation")


def mlp(x, gate, up, down):
    return x + F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)


def test_the_gated_mlp_is_fused_unless_the_backward_pass_reads_its_halves(normal, graphs):
    inputs = (normal(2, 3, 16), normal(24, 16), normal(24, 16), normal(16, 24))
    with torch.no_grad():
        assert_like_eager(mlp, *inputs)
    assert_like_eager(mlp, *inputs)
    inference, forward, backward = map(operators, graphs)
    assert inference == {"gated_linear": 1, "linear_residual": 1}
    assert forward == {"linear": 2, "linear_residual": 1}
    assert backward == {"aten.mm": 6}
    assert "as in a backward pass" in reasons("gemm")


@torch.no_grad()
def test_a_decoding_layer_loads_early_only_after_one_that_has_waited(normal, graphs):
    def layers(x, y, first, second, beside):
        return F.linear(F.linear(x, first).tanh(), second), F.linear(y, beside)

    inputs = (normal(2, 64), normal(2, 64), *(normal(64, 64, scale=0.1) for _ in range(3)))
    function = compiled(layers, FORCE | {"triton.cudagraphs": True})
    torch.testing.assert_close(function(*inputs), layers(*inputs), rtol=0, atol=2**-5)
    calls = graphs[0].find_nodes(op="call_function", target=torch.ops.rooftile.gemv.default)
    assert [each.args[-1] for each in calls] == [False, True, False]


def widths_kept(function, *inputs):
    """The last size of each activation that the forward pass keeps for the backward pass."""
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        function(*inputs)
    given = {each.data_ptr() for each in inputs}
    return sorted(each.shape[-1] for each in kept if each.data_ptr() not in given)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gated_mlp_keeps_its_two_projections_and_not_their_product(normal, dynamic):
    inputs = (normal(2, 3, 16), normal(24, 16), normal(24, 16), normal(16, 24))
    left = compiled(mlp, {"rooftile.leave": "recomputation"}, dynamic)
    assert widths_kept(left, *inputs) == [24, 24, 24]
    function = compiled(mlp, {}, dynamic)
    assert widths_kept(function, *inputs) == [24, 24]
    gradients = [torch.autograd.grad(each(*inputs).sum(), inputs) for each in (function, left)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)
    assert [count for each, count in backend.report().items() if each.is_taken] == [1]


def test_a_product_is_kept_if_making_it_again_would_keep_more(normal):
    def layer(x, gate, up, down):
        return F.linear(F.linear(x, gate).detach() * F.linear(x, up).detach(), down)

    inputs = (normal(2, 3, 16), normal(24, 16), normal(24, 16), normal(16, 24))
    assert widths_kept(compiled(layer, {}), *inputs) == [24]


@torch.no_grad()
def test_a_table_of_cosines_is_stored_once_if_many_heads_read_it(normal, graphs, monkeypatch):
    def rotate(angles, q, k):
        table = (angles.float().cos() * 1.5).bfloat16()[:, None]
        return q * table, k * table, angles.sin() + 1

    inputs = (normal(5, 8), normal(5, 4, 8), normal(5, 2, 8))
    for least, expected in ((5 * 5 * 8, [torch.bfloat16]), (5 * 5 * 8 + 1, [])):
        monkeypatch.setattr(policy, "LEAST_SAVED_SINES", least)
        torch.compiler.reset()
        torch.testing.assert_close(compiled(rotate, {})(*inputs), rotate(*inputs))
        stores = graphs[-1].find_nodes(op="call_function", target=tables.STORE)
        assert [each.meta["val"].dtype for each in stores] == expected
        assert all(list(each.args[0].users) == [each] for each in stores)


def rotated(tokens, cos, sin, sign=-1):
    """As in Transformers, with the heads ahead of the tokens."""
    heads = tokens.transpose(1, 2)
    half = heads.shape[-1] // 2
    second = -heads[..., half:] if sign < 0 else heads[..., half:]
    turned = torch.cat([second, heads[..., :half]], -1)
    return heads * cos[:, None] + turned * sin[:, None]


@pytest.mark.parametrize("table_batch", [1, 2])
def test_a_rotary_embedding_and_its_gradient_are_one_launch_each(normal, graphs, table_batch):
    # The two halves have angles of their own, so that exchanged halves show.
    cos = normal(table_batch, 5, 32).detach()
    sin = normal(table_batch, 5, 32).detach()

    def layer(x, weight):
        heads = rotated(F.linear(x, weight).unflatten(-1, (3, 32)), cos, sin)
        return F.scaled_dot_product_attention(heads, heads.detach(), heads.detach())

    assert_like_eager(layer, normal(2, 5, 16), normal(96, 16, scale=0.1))
    assert [operators(each)["rotary_embedding"] for each in graphs] == [1, 1]


@torch.no_grad()
def test_only_a_true_rotation_by_each_tokens_own_tables_is_taken(normal, graphs):
    def others(x, cos, sin):
        return (
            rotated(x, cos, sin, sign=1),
            rotated(x, cos.float(), sin.float()),
            rotated(x, cos[:, :1], sin[:, :1]),
            rotated(x.transpose(1, 2).contiguous().transpose(1, 2), cos, sin),
            rotated(x[..., :24], cos[..., :24], sin[..., :24]),
        )

    inputs = (normal(2, 5, 3, 32), normal(1, 5, 32), normal(1, 5, 32))
    torch.testing.assert_close(compiled(others)(*inputs), others(*inputs), atol=0.05, rtol=0.02)
    assert "rotary_embedding" not in taken()


@torch.no_grad()
def test_a_rotary_embedding_is_traced_once_for_any_length(normal, graphs):
    function = compiled(rotated, dynamic=None)
    for length in (5, 7, 9):
        inputs = (normal(2, length, 3, 32), normal(1, length, 32), normal(1, length, 32))
        torch.testing.assert_close(function(*inputs), rotated(*inputs), atol=0.05, rtol=0.02)
    assert [operators(each)["rotary_embedding"] for each in graphs] == [1, 1]


def test_a_checkpointed_layer_is_fused_and_is_still_computed_again(normal, graphs):
    def layer(x, *weights):
        heads = mlp(x, *weights)[None]
        return F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)

    inputs = (
        normal(2, 3, 16),
        *(normal(*shape, scale=0.2) for shape in [(24, 16)] * 2 + [(16, 24)]),
    )
    assert_like_eager(lambda *xs: checkpoint(layer, *xs, use_reentrant=False), *inputs)
    forward, backward = map(operators, graphs)
    assert forward == {"gated_linear": 1, "linear_residual": 1, "attention": 1}
    assert backward["attention"] == backward["attention_backward"] == 1


@torch.no_grad()
def test_only_a_true_swiglu_or_residual_is_fused(normal, graphs):
    def layers(x, y, weight, other, bias):
        gate, up = F.linear(x, weight).chunk(2, -1)
        swapped_up, swapped_gate = F.linear(y, weight).chunk(2, -1)
        return (
            F.silu(gate) * up,
            F.silu(swapped_gate) * swapped_up,
            F.silu(F.linear(x + 1, weight)) * F.linear(y + 1, other),
            F.linear(x + 2, weight, bias) + y,
            torch.add(F.linear(x + 3, weight), y, alpha=2),
            F.linear(x + 4, weight) + y[0],
            torch.addmm(bias, x[0], weight.T, beta=2),
        )

    inputs = (normal(2, 3, 16), normal(2, 3, 16), normal(16, 16), normal(16, 16), normal(16))
    assert_like_eager(layers, *inputs)
    counts = operators(graphs[0])
    assert counts["swiglu_linear"] == counts["linear_bias_residual"] == counts["aten.addmm"] == 1
    assert counts["gated_linear"] == counts["linear_residual"] == 0


def self_attention(x, *parameters):
    weights = parameters[:3]
    biases = parameters[3:] or [None] * 3
    projected = [F.linear(x, *each) for each in zip(weights, biases, strict=True)]
    q, k, v = (each.unflatten(2, (-1, 32)).transpose(1, 2) for each in projected)
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True).transpose(1, 2).flatten(2)


@torch.no_grad()
@pytest.mark.parametrize("has_biases", [False, True])
def test_q_k_and_v_share_a_launch_at_any_size_and_attention_reads_them_in_place(
    normal, device, graphs, has_biases
):
    """Under autocast, each projection has a cast of its own of their one input."""
    shapes = [(128, 16), (64, 16), (64, 16)] + ([(128,), (64,), (64,)] if has_biases else [])
    parameters = [
        torch.nn.Parameter(normal(*each, dtype=torch.float32, scale=0.2)) for each in shapes
    ]
    function = compiled(self_attention, dynamic=True)
    for batch, seqlen in ((2, 5), (3, 9)):
        x = normal(batch, seqlen, 16, dtype=torch.float32)
        with torch.autocast(device, torch.bfloat16):
            assert_like_eager(self_attention, x, *parameters, compiled_function=function)
    (graph,) = graphs
    assert operators(graph) == {"linear" if has_biases else "joined_linear": 1, "attention": 1}
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.rooftile.attention.default)
    operands, _ = node.meta["eager_input_vals"]
    assert [each.stride(2) for each in operands[:3]] == [256] * 3


@torch.no_grad()
def test_a_projection_is_not_joined_if_its_strides_show_or_its_weight_comes_later(normal, graphs):
    def layers(x, a, b, c):
        first = F.linear(x, a)
        return (
            first * F.linear(x, b),
            F.linear(x, c),
            F.linear(x, a + b).sum(),
            F.linear(x, b).as_strided((4, 8), (64, 1)).sum(),
        )

    assert_like_eager(layers, normal(4, 16), normal(64, 16), normal(64, 16), normal(64, 16))
    assert operators(graphs[0]) == {"joined_linear": 1, "linear": 3}


def test_attention_keeps_pytorchs_strides_and_leaves_what_we_refuse(normal, graphs):
    def attend(q, k, v, bias):
        out = F.scaled_dot_product_attention(q, k, v, bias.detach(), scale=0.3)
        learnt = F.scaled_dot_product_attention(q, k, v, bias)
        no_batch = F.scaled_dot_product_attention(q[0], k[0], v[0])
        return (out + learnt + no_batch).view(-1) + out.view(-1)

    assert_like_eager(attend, *(normal(2, 2, 5, 16) for _ in "qkv"), normal(5, 5))
    assert operators(graphs[0])["attention"] == 1
    assert "mask needs a gradient" in reasons("attention")
    assert "four axes" in reasons("attention")


def test_multihead_attention_is_taken_if_it_is_plain_self_attention(normal, device, graphs):
    layer = torch.nn.MultiheadAttention(32, 2, batch_first=True).to(device, torch.bfloat16)
    layer.in_proj_bias = torch.nn.Parameter(normal(96))
    layer.out_proj.bias = torch.nn.Parameter(normal(32))
    padding = torch.arange(5, device=device).expand(2, 5) > 2

    def attend(x, *_parameters):
        plain, _ = layer(x, x, x, need_weights=False)
        padded, _ = layer(x, x, x, padding, need_weights=False)
        return plain, padded

    assert_like_eager(attend, normal(2, 5, 32), *layer.parameters())
    assert operators(graphs[0])["attention"] == 1
    assert "has key_padding_mask" in reasons("attention")


@torch.no_grad()
def test_a_write_between_the_calls_of_a_pattern_changes_nothing(normal, device):
    target = torch.tensor([1, 0, 7], device=device)

    def model(q, k, x, weight):
        k = k * 2
        x = x * 2
        keys, values = (k[:, :, None].expand(1, 2, 2, 5, 16).reshape(1, 4, 5, 16) for _ in "kv")
        logits = F.linear(x, weight)
        k.zero_()
        x.zero_()
        return F.scaled_dot_product_attention(q, keys, values), F.cross_entropy(logits, target)

    assert_like_eager(model, normal(1, 4, 5, 16), normal(1, 2, 5, 16), normal(3, 16), normal(8, 16))
    assert taken() == {"scaled_dot_product_attention", "linear_cross_entropy"}


def test_the_loss_is_found_behind_a_slice_and_left_if_the_logits_are_changed(
    normal, device, graphs
):
    labels = torch.tensor([[1, 5, -100, 0], [7, 7, 2, 3]], device=device)

    def losses(x, weight, bias):
        def loss(logits, **settings):
            return F.cross_entropy(logits.reshape(-1, 8), labels[:, 1:].flatten(), **settings)

        shifted = loss(F.linear(x, weight, bias).float()[..., :-1, :].contiguous(), reduction="sum")
        capped = loss(F.linear(x[:, 1:], weight).tanh())
        smoothed = loss(F.linear(x[:, 1:], weight), label_smoothing=0.5)
        returned = F.linear(x[:, 1:], weight)
        return shifted + capped + smoothed + loss(returned), returned

    assert_like_eager(losses, normal(2, 4, 16), normal(8, 16), normal(8))
    assert operators(graphs[0])["linear_cross_entropy"] == 1
    for reason in ("not come straight", "label smoothing", "returned or used again"):
        assert reason in reasons("loss")


def test_norms_convolutions_and_grouped_gemms_are_taken_with_their_gradients(
    normal, device, graphs
):
    offs = torch.tensor([10, 32], dtype=torch.int32, device=device)

    def model(pixels, filters, bias, scale, experts):
        images = pixels.permute(0, 3, 1, 2)
        x = F.conv2d(images, filters.permute(0, 3, 1, 2), bias, padding=1)
        x = x + F.conv2d(images.contiguous(), filters.permute(0, 3, 1, 2).contiguous(), padding=1)
        rows = F.layer_norm(x.permute(0, 2, 3, 1).reshape(-1, 8), (8,), scale, bias)
        return F.rms_norm(torch._grouped_mm(rows, experts.mT, offs), (8,), scale)

    inputs = (normal(2, 4, 4, 8), normal(8, 3, 3, 8), normal(8), normal(8), normal(2, 8, 8))
    assert_like_eager(model, *inputs)
    forward, backward = map(operators, graphs)
    assert forward == {"conv2d": 1, "layernorm": 1, "grouped_mm": 1, "rmsnorm": 1}
    assert backward == {"layernorm_backward": 1, "rmsnorm_backward": 1}
    assert "not channels-last" in reasons("convolution")


def test_a_transformers_llama_trains_on_our_attention_and_loss(device, graphs):
    pytest.importorskip("transformers")
    model = transformer("Llama", layers=1, num_key_value_heads=1, use_cache=False).to(device)

    def loss(model, inputs):
        return model(**inputs).loss

    assert_as_accurate_as_stock(compiled(loss), loss, model, padded_batch(device, 2, 8))
    forward = operators(graphs[0])
    assert forward["attention"] == forward["linear_cross_entropy"] == 1
    (node,) = graphs[0].find_nodes(op="call_function", target=torch.ops.rooftile.attention.default)
    assert [each.meta["val"].shape[1] for each in node.args[:3]] == [2, 1, 1]


def decisions_at(function, *shapes, **settings):
    """What the default policy does with a function of tensors too large to run here."""
    with FakeTensorMode(), torch.no_grad():
        inputs = [torch.empty(each, dtype=torch.bfloat16) for each in shapes]
        module = make_fx(function, select_decomp_table())(*inputs)
    module.graph.eliminate_dead_code()
    backend.clear_report()
    inductor.AtenPass(options.Options(**settings))(module.graph)
    return taken()


def test_by_default_a_rotary_embedding_is_taken_if_it_is_long_and_stands_alone():
    def normed(tokens, cos, sin):
        return rotated(F.rms_norm(tokens, (64,)), cos, sin)

    def alone(tokens, cos, sin):
        return rotated(tokens, cos, sin)

    tables = [(1, 2048, 64)] * 2
    assert decisions_at(alone, (4, 2048, 32, 64), *tables) == {"rotary_embedding"}
    assert not decisions_at(alone, (4, 2048, 8, 64), *tables)
    assert not decisions_at(normed, (4, 2048, 32, 64), *tables)


def test_by_default_only_the_gemms_that_we_are_no_slower_on_are_taken():
    weight = (4096, 4096)
    assert decisions_at(F.linear, (4096, 4096), weight) == {"linear"}
    assert decisions_at(F.linear, (8, 4096), weight, has_cuda_graphs=True) == {"gemv"}
    for shapes, settings, reason in (
        ([(8, 4096), weight], {}, "too little work"),
        ([(200, 4096), weight], {"has_cuda_graphs": True}, "cuBLAS is often faster"),
        ([(8192, 4096), (16, 4096)], {}, "under 512"),
        ([(4096, 4096), weight], {"is_autotuned": True}, "max-autotune"),
        ([(4096, 4096), weight], {"leave": ("gemm",), "force": True}, "rooftile.leave"),
    ):
        assert not decisions_at(F.linear, *shapes, **settings)
        assert reason in reasons("gemm")


def test_by_default_no_chain_that_inductor_fuses_is_split():
    def chains(x, a, b, c):
        hidden = F.linear(F.linear(x, a).relu(), b) + x
        return F.linear(F.rms_norm(hidden, (4096,)), c).relu() * x

    assert decisions_at(chains, *[(4096, 4096)] * 4) == {"linear_activation with relu", "linear"}
    assert "Inductor fuses it" in reasons("residual")
    assert "Inductor fuses it" in reasons("activation")


def test_the_gemms_of_a_graph_that_changes_streams_are_left():
    with FakeTensorMode():
        x = torch.empty(8, 8, dtype=torch.bfloat16)
        graph = make_fx(F.linear)(x, x).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.aten.mm.default)
    node.meta["custom"] = {"stream": 1}
    inductor.AtenPass(options.Options(force=True))(graph)
    assert operators(graph) == {"aten.mm": 1}
    assert "stream" in reasons("graph")


def meta(*shape):
    return torch.empty(shape, device="meta", dtype=torch.bfloat16)


def test_the_policy_leaves_the_known_cliffs():
    image = meta(64, 256, 28, 28)
    assert policy.convolution(image, meta(256, 256, 3, 3), image, [1, 1], 1) is None
    pixels = meta(64, 3, 224, 224)
    assert policy.convolution(pixels, meta(64, 3, 7, 7), meta(64, 64, 112, 112), [2, 2], 1) is None
    alone = {"stands_alone": True, "is_rms_inference": False}
    assert policy.norm(meta(65536, 4096), **alone) is None
    assert "few rows" in policy.norm(meta(32, 4096), **alone)
    heads = meta(4, 32, 2048, 64)
    assert policy.attention(heads, heads) is None
    assert "queries" in policy.attention(meta(512, 32, 128, 64), meta(512, 32, 128, 64))
    wide = meta(4, 8, 2048, 256)
    assert policy.attention(wide, wide) is None
    assert "backward" in policy.attention(wide.requires_grad_(), wide)
    assert "padded to 256" in policy.attention(meta(4, 8, 2048, 160), meta(4, 8, 2048, 160))
    head = meta(128256, 2048).requires_grad_()
    assert policy.loss(meta(8192, 128256), head) is None
    assert "too few rows" in policy.loss(meta(4096, 128256), head)


class Keyed(CustomGraphPass):
    def __init__(self, key):
        self.key = key
        self.graphs = []

    def __call__(self, graph):
        self.graphs.append(operators(graph))

    def uuid(self):
        return self.key


def test_inductors_cache_key_follows_the_options_and_the_users_own_pass():
    plain = options.Options()
    passes = [
        (plain, None),
        (options.Options(force=True), None),
        (plain, Keyed(1)),
        (plain, Keyed(2)),
    ]
    keys = [inductor.AtenPass(*each).uuid() for each in passes]
    assert len({None, *keys}) == 5
    assert inductor.AtenPass(plain, None).uuid() == keys[0]
    assert inductor.AtenPass(plain, lambda graph: None).uuid() is None


def fp32_layer(x, weight, bias):
    y = F.linear(x, weight, bias)
    return y @ y.mT


def test_fp32_gemms_are_taken_in_both_passes(normal, graphs):
    inputs = [normal(*each, dtype=torch.float32) for each in ((2, 5, 12), (7, 12), (7,))]
    assert_like_eager(fp32_layer, *inputs, compiled_function=compiled(fp32_layer, dynamic=True))
    assert [operators(graph) for graph in graphs] == [{"linear": 1, "matmul": 1}, {"matmul": 4}]
    torch.compiler.reset()
    compiled(fp32_layer, options={})(*inputs)
    assert operators(graphs[-1]) == {"aten.addmm": 1}
    assert policy.TOO_SHORT in reasons("gemm")


def test_a_large_fp32_gemm_is_taken_without_force():
    with FakeTensorMode():
        traced = make_fx(torch.mm)(torch.empty(1024, 1024), torch.empty(1024, 1024))
    fp32.rewrite(traced.graph, options.Options())
    assert operators(traced.graph) == {"matmul": 1}


@pytest.mark.parametrize(
    ("batch", "channels", "filters", "stride", "groups", "reason"),
    [
        (64, 96, 96, 1, 96, None),
        (64, 128, 128, 2, 32, None),
        (64, 216, 216, 1, 9, None),
        (256, 16, 32, 2, 1, None),
        (1, 96, 96, 1, 96, "too little work"),
        (64, 58, 58, 1, 58, "groups of this width"),
        (64, 96, 192, 1, 96, "groups of this width"),
        (64, 96, 96, 3, 96, "with this stride"),
        (256, 32, 64, 2, 1, "with a stride"),
    ],
)
def test_which_light_convolutions_are_taken(batch, channels, filters, stride, groups, reason):
    x = torch.empty(batch, channels, 56, 56, device="meta")
    weight = torch.empty(filters, channels // groups, 3, 3, device="meta")
    result = F.conv2d(x, weight, stride=stride, padding=1, groups=groups)
    given = policy.convolution(x, weight, result, [stride, stride], groups)
    assert reason in given if reason else given is None


def test_fp32_is_left_to_a_program_that_allows_tf32():
    assert policy.fp32_gemm(2**40) is None
    torch.set_float32_matmul_precision("high")
    try:
        assert "allows TF32" in policy.fp32_gemm(2**40)
    finally:
        torch.set_float32_matmul_precision("highest")


@torch.no_grad()
def test_inductors_options_pass_through_and_the_report_prints(normal):
    users = Keyed(1)
    inputs = (normal(3, 16), normal(8, 16))
    compiled(lambda x, w: x @ w.T, FORCE | {inductor.HOOK: users})(*inputs)
    compiled(lambda x, w: F.linear(x.double(), w.double()))(*inputs)
    assert users.graphs == [{"aten.mm": 1}]
    assert str(backend.report()).splitlines() == [
        "Taken by rooftile: 1",
        "     1  gemm (3, 16) (8, 16): linear",
        "Left to PyTorch: 1",
        "     1  gemm (3, 16) (8, 16): it is in float64",
    ]
    for given, message in (
        ({"rooftile.forced": True}, "rooftile's options are"),
        ({"rooftile.leave": ["gem"]}, "takes any of attention"),
        ({"no_such": 1}, "Unexpected optimization option"),
    ):
        with pytest.raises((ValueError, RuntimeError), match=message):
            backend.compile_graph(None, [], options=given)


def test_the_entry_point_registers_it_once_whatever_is_imported_first(monkeypatch):
    from torch._dynamo.backends import registry

    entry_points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    entry_point = EntryPoint("rooftile", entry_points["torch_dynamo_backends"]["rooftile"], "")

    class Importing:
        def load(self):
            backend.register_with_dynamo()
            return entry_point.load()

    monkeypatch.setitem(registry._BACKENDS, "rooftile", Importing())
    monkeypatch.delitem(registry._COMPILER_FNS, "rooftile")
    assert registry.lookup_backend("rooftile") is backend.compile_graph
