"""FlashAttention's three functions, beside their formulas in float64."""

import inspect
from functools import partial
from itertools import pairwise

import pytest

torch = pytest.importorskip("torch")

from torch_device import answering_device, beside_float64, launches  # noqa: E402, F401

from rooftile.torch import (  # noqa: E402
    flash_attn_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
)

# ruff: noqa: F811  (the fixture is imported)
TOLERANCE = 2**-6
HEADS = 4
SCORINGS = [
    {},
    {"causal": True, "softmax_scale": 0.3},
    {"causal": True, "window_size": (3, 5)},
    {"window_size": (3, 2)},
    {"window_size": (0, -1)},
    {"window_size": (-1, 2)},
    {"window_size": (2**40, 2**40)},
    {"softcap": 1.5, "causal": True},
]


@pytest.fixture
def normal(device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device, dtype=torch.bfloat16)


@pytest.fixture
def integers(device):
    return lambda values: torch.tensor(values, dtype=torch.int32, device=device)


def one_sequence(
    q, k, v, slopes=None, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0
):
    """The output and lse, for tensors of (seqlen, heads, head_dim)."""
    k, v = (each.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    logits = torch.einsum("qhd,khd->hqk", q.double(), k) * (softmax_scale or q.shape[2] ** -0.5)
    if softcap:
        logits = softcap * (logits / softcap).tanh()
    diagonal = torch.arange(len(k) - len(q), len(k), device=q.device)
    behind = diagonal[:, None] - torch.arange(len(k), device=q.device)
    if slopes is not None:
        logits = logits - slopes[:, None, None] * behind.abs()
    left, right = (torch.inf if each < 0 else each for each in window_size)
    hidden = (behind > left) | (-behind > (0 if causal else right))
    logits = logits.masked_fill(hidden, -torch.inf)
    weights = logits.softmax(2).masked_fill(hidden, 0)
    return torch.einsum("hqk,khd->qhd", weights, v), logits.logsumexp(2)


def slopes_of(alibi_slopes, sequence):
    is_shared = alibi_slopes is None or alibi_slopes.ndim == 1
    return alibi_slopes if is_shared else alibi_slopes[sequence]


def batched(q, k, v, alibi_slopes=None, **options):
    sequences = enumerate(zip(q, k, v, strict=True))
    results = [one_sequence(*own, slopes_of(alibi_slopes, n), **options) for n, own in sequences]
    return [torch.stack(each) for each in zip(*results, strict=True)]


def packed(q, k, v, q_starts, k_starts, *_, alibi_slopes=None, **options):
    out = q.new_zeros(q.shape, dtype=torch.float64)
    lse = out.new_full((q.shape[1], len(q)), -torch.inf)
    spans = zip(pairwise(q_starts.tolist()), pairwise(k_starts.tolist()), strict=True)
    for number, span in enumerate(spans):
        queries, keys = (slice(*each) for each in span)
        out[queries], lse[:, queries] = one_sequence(
            q[queries], k[keys], v[keys], slopes_of(alibi_slopes, number), **options
        )
    return out, lse


def assert_results(got, exact):
    torch.testing.assert_close(got[0].double(), exact[0], rtol=TOLERANCE, atol=TOLERANCE)
    torch.testing.assert_close(got[1].double(), exact[1], rtol=0, atol=2e-3)
    assert got[0].is_contiguous()


def assert_means_its_formula(ours, formula, tensors, *others, **options):
    assert_results(
        ours(*tensors, *others, return_attn_probs=True, **options),
        formula(*tensors, *others, **options),
    )
    beside_float64(
        partial(ours, **options),
        lambda *arguments: formula(*arguments, **options)[0],
        *(each.requires_grad_() for each in tensors),
        *others,
        tolerance=TOLERANCE,
    )


def test_the_parameters_are_flash_attentions():
    scoring = "softmax_scale causal window_size softcap"
    shared = f"dropout_p {scoring} alibi_slopes deterministic return_attn_probs"
    lengths = "cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k"
    cache = "cache_seqlens cache_batch_idx cache_leftpad block_table"
    for function, names in {
        flash_attn_func: f"q k v {shared}",
        flash_attn_varlen_func: f"q k v {lengths} {shared} block_table",
        flash_attn_with_kvcache: f"q k_cache v_cache k v rotary_cos rotary_sin {cache} {scoring} "
        "rotary_interleaved alibi_slopes num_splits return_softmax_lse",
    }.items():
        assert list(inspect.signature(function).parameters) == names.split()


@pytest.mark.parametrize("options", SCORINGS, ids=str)
@pytest.mark.parametrize(("queries", "keys"), [(20, 31), (31, 20)])
def test_a_batch(normal, queries, keys, options):
    tensors = normal(2, queries, HEADS, 64), normal(2, keys, 2, 64), normal(2, keys, 2, 64)
    assert_means_its_formula(flash_attn_func, batched, tensors, **options)


@pytest.mark.parametrize("options", SCORINGS[:4], ids=str)
@pytest.mark.parametrize(
    ("q_starts", "k_starts"),
    [([0, 9, 9, 30], [0, 12, 20, 40]), ([2, 9, 20, 24], [5, 5, 20, 33]), ([0], [0])],
    ids=["whole", "tokens outside", "no sequence"],
)
def test_packed_sequences(normal, integers, q_starts, k_starts, options):
    tensors = normal(30, HEADS, 64), normal(40, 2, 64), normal(40, 2, 64)
    starts = integers(q_starts), integers(k_starts)
    if len(q_starts) == 1:
        assert not flash_attn_varlen_func(*tensors, *starts, 0, 0, **options).any()
    else:
        assert_means_its_formula(
            flash_attn_varlen_func, packed, tensors, *starts, 21, 20, **options
        )


@pytest.mark.parametrize("shape", [(HEADS,), (2, HEADS)])
def test_alibi_and_a_head_that_is_no_multiple_of_8(normal, integers, shape):
    slopes = normal(*shape).float().abs()
    tensors = normal(2, 12, HEADS, 60), normal(2, 17, 2, 60), normal(2, 17, 2, 60)
    assert_means_its_formula(flash_attn_func, batched, tensors, alibi_slopes=slopes)
    tensors = [each.detach().flatten(0, 1) for each in tensors]
    others = integers([0, 5, 22]), integers([0, 20, 34]), 17, 20
    assert_means_its_formula(flash_attn_varlen_func, packed, tensors, *others, alibi_slopes=slopes)


def test_deterministic_chooses_the_backward_kernel(normal, launches):
    x = normal(1, 40, 1, 64).requires_grad_()
    for deterministic in (True, False):
        flash_attn_func(x, x, x, deterministic=deterministic).sum().backward()
    assert [kernel.name for kernel in launches[1::2]] == ["deterministic", "auto"]


def test_packed_queries_on_pages(normal, integers):
    q = normal(14, HEADS, 64)
    k, v = normal(2, 5, 16, 2, 64)
    table = integers([[3, 1], [4, -1], [0, 2]])
    q_starts = integers([0, 9, 10, 13])
    k_starts = integers([0, 20, 25, 57])
    used = [slice(20), slice(5), slice(32)]
    in_order = [
        torch.cat([each[row].flatten(0, 1)[own] for row, own in zip(table, used, strict=True)])
        for each in (k, v)
    ]
    got = flash_attn_varlen_func(
        q, k, v, q_starts, k_starts, 9, 32, causal=True, return_attn_probs=True, block_table=table
    )
    assert_results(got, packed(q, *in_order, q_starts, k_starts, causal=True))


def rotated(heads, cos, sin, positions, is_interleaved):
    """As products of complex numbers."""
    turns = torch.complex(cos[positions].double(), sin[positions].double())[:, None]
    pairs = torch.arange(2 * cos.shape[1], device=heads.device)
    x, y = pairs.view(-1, 2).T if is_interleaved else pairs.view(2, -1)
    turned = torch.complex(heads[..., x].double(), heads[..., y].double()) * turns
    result = heads.clone()
    result[..., x] = turned.real.to(heads.dtype)
    result[..., y] = turned.imag.to(heads.dtype)
    return result


@pytest.mark.parametrize("tokens", [1, 3, 17])
@pytest.mark.parametrize(
    ("layout", "capacity", "leftpad", "rotary", "options"),
    [
        ("rows in order", 48, None, None, {}),
        ("rows in order", 48, [4, 0], "interleaved", {"causal": True, "softcap": 2.0}),
        ("chosen rows", 48, [4, 0], "halves", {}),
        ("chosen rows", 45, None, "interleaved", {"window_size": (5, 1)}),
        ("pages", 48, None, "halves", {"causal": True}),
    ],
)
def test_appending_to_a_cache(
    normal, integers, launches, tokens, layout, capacity, leftpad, rotary, options
):
    q = normal(2, tokens, HEADS, 64)
    new = normal(2, 2, tokens, 2, 64)
    cos, sin = normal(2, capacity, 16) / 2
    rows = [2, 0] if layout == "chosen rows" else [0, 1]
    lengths = [25, 14]
    caches = normal(2, 3, capacity, 2, 64)
    named = {"cache_seqlens": integers(lengths), "cache_leftpad": leftpad and integers(leftpad)}
    if rotary:
        named |= {"rotary_cos": cos, "rotary_sin": sin, "rotary_interleaved": rotary != "halves"}

    expected = caches.clone()
    results = []
    for number, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        query, key, value = q[number], *new[:, number]
        places = list(range(length, length + tokens))
        if rotary:
            key = rotated(key, cos, sin, places, rotary != "halves")
            q_places = places if options else places[:1]
            query = rotated(query, cos, sin, q_places, rotary != "halves")
        expected[:, row, places] = torch.stack([key, value])
        first = leftpad[number] if leftpad else 0
        results.append(one_sequence(query, *expected[:, row, first : places[-1] + 1], **options))

    if layout == "chosen rows":
        named["cache_batch_idx"] = integers(rows)
    if layout == "pages":
        caches, expected = (each.view(2, 9, 16, 2, 64).flip(1) for each in (caches, expected))
        named["block_table"] = integers([[8, 7, 6], [5, 4, -1]])
    got = flash_attn_with_kvcache(q, *caches, *new, return_softmax_lse=True, **named, **options)
    assert_results(got, [torch.stack(each) for each in zip(*results, strict=True)])
    assert torch.equal(caches, expected)
    assert named["cache_seqlens"].tolist() == lengths
    (kernel,) = launches
    assert ("_fwd_" in kernel.problem.name) == (tokens == 17 and layout != "pages")


@pytest.mark.parametrize("length", [None, 20, 0])
def test_a_cache_of_one_length(normal, length):
    q = normal(2, 2, HEADS, 60)
    k, v = normal(2, 2, 32, 2, 60)
    slopes = normal(2, HEADS).float().abs()
    options = {"causal": True, "alibi_slopes": slopes}
    got = flash_attn_with_kvcache(q, k, v, cache_seqlens=length, return_softmax_lse=True, **options)
    assert_results(got, batched(q, k[:, :length], v[:, :length], **options))


def test_they_compile_and_write_to_the_right_views(normal, integers):
    def step(q, key, value, new, angles, lengths, starts):
        cached = flash_attn_with_kvcache(q, key, value, *new, *angles, lengths, causal=True)
        tokens = q.flatten(0, 1)
        varlen = flash_attn_varlen_func(tokens, tokens, tokens, starts, starts, 2, 2, causal=True)
        return cached, varlen, flash_attn_func(q, q, q, window_size=(1, 0), softcap=2.0)

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for batch, layer in [(2, 0), (3, 1)]:
        q = normal(batch, 3, HEADS, 64)
        caches = normal(2, batch, 32, 2, 2, 64)
        expected = caches.clone()
        others = normal(2, batch, 3, 2, 64), normal(2, 32, 8), integers([9] * batch)
        starts = integers([0, 2, 4])
        torch.testing.assert_close(
            compiled(q, *caches[layer].unbind(2), *others, starts),
            step(q, *expected[layer].unbind(2), *others, starts),
        )
        torch.testing.assert_close(caches, expected)


def test_what_cannot_be_done_is_named_and_leaves_the_cache_alone(normal, integers):
    x = normal(2, 3, 2, 64)
    cache = normal(2, 32, 2, 64)
    before = cache.clone()
    learnt = x.clone().requires_grad_()
    two = integers([0, 1])
    slopes = torch.ones(2, device=x.device)
    varlen = partial(flash_attn_varlen_func, x[0], x[0], x[0], max_seqlen_q=3, max_seqlen_k=3)
    append = partial(flash_attn_with_kvcache, x, cache, cache, k=x, v=x, cache_seqlens=4)
    for attempt, message in (
        (lambda: flash_attn_func(x, x, x, 0.1), "flash_attn_func has no dropout"),
        (lambda: flash_attn_func(x, x[:1], x[:1]), "do not fit"),
        (lambda: flash_attn_func(x[:, :, :1], x, x), "heads dividing"),
        (lambda: flash_attn_func(*[x.float()] * 3), "float16 and bfloat16, not"),
        (lambda: flash_attn_func(x, x, x, alibi_slopes=slopes[:1]), "alibi_slopes must be"),
        (
            lambda: flash_attn_func(x, x, x, alibi_slopes=slopes.clone().requires_grad_()),
            "no gradient for alibi_slopes",
        ),
        (lambda: varlen(two, two, dropout_p=0.1), "varlen_func has no dropout"),
        (lambda: varlen(two.long(), two), "cu_seqlens_q must be torch.int32"),
        (lambda: varlen(two, two[:1]), "cu_seqlens_k must be"),
        (lambda: append(k=learnt), "no gradient"),
        (lambda: append(v=None), "needs k, v and cache_seqlens"),
        (lambda: append(v=x[:, :2]), "v must be"),
        (lambda: append(cache_seqlens=30), "do not fit in a cache of 32"),
        (lambda: append(cache_seqlens=two.long()), "cache_seqlens must be"),
        (lambda: append(alibi_slopes=slopes.half()), "alibi_slopes must be"),
        (lambda: append(rotary_cos=x[0, 0]), "together"),
        (lambda: append(rotary_cos=x[0, 0], rotary_sin=x[0, 0]), "rotary_dim of at most 64"),
        (lambda: append(cache_batch_idx=two, block_table=two[:, None]), "not both"),
        (lambda: flash_attn_with_kvcache(x, x, x, block_table=two[:, None]), "multiple of 16"),
    ):
        with pytest.raises(RuntimeError, match=message):
            attempt()
    assert torch.equal(cache, before)


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_token_with_no_page_is_an_error(normal, integers):
    """On a GPU it is a failed assertion, which would end the other tests too."""
    x = normal(1, 1, 1, 64)
    k, v = normal(2, 2, 16, 1, 64)
    with pytest.raises(RuntimeError, match="outside the cache"):
        flash_attn_with_kvcache(x, k, v, x, x, cache_seqlens=16, block_table=integers([[0, -1]]))
