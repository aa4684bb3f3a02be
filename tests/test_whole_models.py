"""The experiments that time whole models, on models that are small enough for the CPU."""

import math
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from answered_device import device  # noqa: E402, F401
from backend_models import transformer  # noqa: E402

from rooftile.spec import InvalidResult, WrongResult  # noqa: E402

# ruff: noqa: F811  (the fixture is imported)
ON_THE_CPU = pytest.mark.parametrize("device", ["cpu"], indirect=True)


@pytest.fixture
def family(catalogue):
    catalogue.lineup("llama")
    from rooftile_kernels.llama import contests, learning, losses, whole_models, workloads

    return SimpleNamespace(
        contests=contests,
        learning=learning,
        losses=losses,
        whole_models=whole_models,
        workloads=workloads,
    )


@pytest.fixture
def contests(family, device, monkeypatch):
    sizes = {"ROUNDS": 1, "CALLS": 1, "PROMPT_TOKENS": 9, "PADDING_STEP": 3, "STEPS": 4, "KEYS": 12}
    for name, value in {**sizes, "NEW_TOKENS": 4, "CHECKED_TOKENS": 3, "DEVICE": device}.items():
        monkeypatch.setattr(family.contests, name, value)
    for name in ("synchronize", "reset_peak_memory_stats", "max_memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda: 0)
    config = transformer("Llama", num_key_value_heads=1).config
    monkeypatch.setitem(
        family.workloads.DECODERS, "small", lambda: type(config)(**config.to_dict())
    )
    # A contest sets cuDNN's flags, which PyTorch's test helpers freeze for the whole process.
    with torch.backends.cudnn.flags(enabled=True), torch.backends.__allow_nonbracketed_mutation():
        yield family.contests


def assert_measured(rows, *contestants):
    assert [row["contestant"] for row in rows] == list(contestants)
    for row in rows:
        assert 0 < row["least_seconds"] <= row["seconds"] <= row["most_seconds"]
        assert 0 < row["error"] <= 1.5 * row["stock_error"] < 0.1


@ON_THE_CPU
def test_generate_and_a_step_are_timed_and_held_to_fp32(contests):
    _, rows = contests.generate("small", 2)
    assert_measured(rows, "ours", "static cache")
    _, rows = contests.decoding("small")
    assert_measured(rows, "ours")
    layer = 128 * (128 + 64 + 64 + 128 + 3 * 256) + 2 * 128
    assert rows[0]["bytes"] == 2 * (2 * layer + 128 + 512 * 128 + 2 * 2 * 12 * 64)


@ON_THE_CPU
@pytest.mark.parametrize("is_training", [False, True])
def test_a_compiled_model_is_timed_and_held_to_fp32(family, contests, monkeypatch, is_training):
    def workload():
        model = family.workloads.decoder(family.workloads.DECODERS["small"]()).train(is_training)
        tokens = torch.randint(512, (2, 9))
        name = "loss" if is_training else "logits"
        return model, lambda: model(tokens, labels=tokens)[name]

    monkeypatch.setitem(family.workloads.WORKLOADS, "small", workload)
    monkeypatch.setattr(torch, "compile", lambda function, backend: function)
    _, rows = contests.compiled("small")
    assert_measured(rows, "ours", "Inductor")


@ON_THE_CPU
def test_both_learners_start_alike_and_a_run_that_ends_on_the_plateau_is_refused(
    family, contests, monkeypatch
):
    for name, value in {"STEPS": 30, "BATCH": 2, "TOKENS": 16, "WARM_UP_STEPS": 20}.items():
        monkeypatch.setattr(family.learning, name, value)
    monkeypatch.setattr(family.learning, "LEARNING_RATES", {False: 3e-3, True: 2e-3})
    monkeypatch.setattr(family.learning, "CHAIN_STATES", 8)
    monkeypatch.setattr(family.losses, "LEARNER", "small")
    monkeypatch.setattr(torch, "compile", lambda function, backend: function)
    lab = SimpleNamespace(in_turns=lambda tasks: [list(task())[-1] for task in tasks])
    stored = family.losses._loss_rows(lab)
    rows = [next(stored) for _ in range(60)]
    assert [row["trained"] for row in rows] == ["all weights"] * 30 + ["LoRA adapters"] * 30
    assert all(row["loss"] == row["stock_loss"] for row in rows)
    for first, last in ((rows[0], rows[29]), (rows[30], rows[59])):
        assert last["loss"] < 0.95 * first["loss"]
    with pytest.raises(InvalidResult, match="how common each token is"):
        next(stored)


@pytest.mark.parametrize(
    ("last", "stock_last", "fault"),
    [(5.2, 5, "up to 4.0% from"), (float("nan"), 5, "up to nan"), (7, 7, "how common each")],
)
def test_a_loss_that_parts_from_stocks_is_wrong(family, last, stock_last, fault):
    rows = [{"loss": 9, "stock_loss": 9}] * 10
    rows += [{"loss": last, "stock_loss": stock_last, "plateau": 7}] * 10
    with pytest.raises(WrongResult, match=fault):
        family.losses._check_losses("all weights", rows)


def test_the_plateau_is_the_entropy_of_the_tokens_frequencies(family):
    tokens = torch.tensor([[9, 9], [2, 5]])
    assert family.learning.plateau_of(tokens) == pytest.approx(1.5 * math.log(2))


def test_a_spike_in_the_stock_loss_spoils_the_comparison(family):
    rows = [
        {"loss": 1.1 * each, "stock_loss": each, "plateau": 7}
        for each in (9, 7, 7.2, 5)
        for _ in range(10)
    ]
    with pytest.raises(InvalidResult, match="has a spike"):
        family.losses._check_losses("all weights", rows)


def test_our_row_has_its_speed_over_its_rivals(family):
    times = {"ours": 2, "Inductor": 3}
    errors = {"error": 0.01, "stock_error": 0.01}
    rows = [{"contestant": name, "seconds": each, **errors} for name, each in times.items()]
    lab = SimpleNamespace(in_turns=lambda tasks: [rows])
    ours, theirs = family.whole_models._rows("compiled", [("BERT",)], lab)
    assert (ours["rival"], ours["speedup"]) == ("Inductor", 1.5) and "speedup" not in theirs


def test_every_model_that_an_experiment_names_runs_in_both_types(family):
    """On the meta device, which has only shapes."""
    experiments = family.whole_models
    for name, *_ in (*experiments.GENERATE, *experiments.DECODING):
        assert name in family.workloads.DECODERS
    names = [name for (name,) in (*experiments.INFERENCE, *experiments.TRAINING)]
    assert sorted(names) == sorted(family.workloads.WORKLOADS)
    for name in ("ViT-B/16", "DiT-L/2", "ResNet-50, training"):
        with torch.device("meta"):
            model, forward = family.workloads.WORKLOADS[name]()
        assert forward().dtype == torch.bfloat16
        model.float()
        assert forward().dtype == torch.float32


@pytest.mark.parametrize(
    ("error", "stock_error", "fault"),
    [
        (0.016, 0.01, "on BERT, our error against FP32"),
        (float("nan"), 0.01, "on BERT, our error against FP32"),
        (1.2, 1.3, "zeros would pass"),
    ],
)
def test_a_result_that_is_not_shown_to_be_near_fp32_fails_after_every_row_is_stored(
    family, error, stock_error, fault
):
    errors = {"seconds": 1, "error": error, "stock_error": stock_error}
    rows = [{"contestant": name, **errors} for name in ("ours", "Inductor")]
    lab = SimpleNamespace(in_turns=lambda tasks: [rows, rows])
    stored = family.whole_models._rows("compiled", [("BERT",), ("ViT-B/16",)], lab)
    assert [next(stored)["model"] for _ in range(4)] == ["BERT"] * 2 + ["ViT-B/16"] * 2
    with pytest.raises(WrongResult, match=fault):
        next(stored)
