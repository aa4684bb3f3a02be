"""torch.compile(backend="rooftile") with Inductor's own code and the real kernels, on small real models.

Nothing is timed, so four workers may share the GPU. The tests of one group share kernels that take time to compile.
"""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from backend_models import (  # noqa: E402
    FORCE,
    assert_as_accurate_as_stock,
    padded_batch,
    taken,
    transformer,
)
from torch import distributed, nn  # noqa: E402
from torch._dynamo.utils import counters  # noqa: E402
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook  # noqa: E402
from torch.nn import functional  # noqa: E402

import rooftile.torch as ours  # noqa: E402
from rooftile.torch import backend  # noqa: E402
from rooftile.torch.backend.options import is_hopper  # noqa: E402

pytestmark = pytest.mark.gpu
ATTENTION = "scaled_dot_product_attention"
COPIED = "linear on a joined copy of the weights"


@pytest.fixture
def gpu_device(nvcc, monkeypatch):
    if not is_hopper(torch.device("cuda")):
        pytest.skip("the backend takes nothing on this GPU")
    if nvcc:
        monkeypatch.setenv("ROOFTILE_NVCC", nvcc)
    # Only the variants that are launched get compiled. The whole sets would take minutes.
    monkeypatch.setattr("rooftile.runtime.compiling.whole_set", lambda *_: [])
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield "cuda"


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    counters.clear()


def compiled(function, options=FORCE, **settings):
    return torch.compile(function, backend="rooftile", options=options, **settings)


def loss_of(model, inputs):
    return model(**inputs).loss


def logits_of(model, inputs):
    return model(inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits


def result_of(model, inputs):
    return model(**inputs)


def llama(device):
    return transformer("Llama", layers=1, num_key_value_heads=1, use_cache=False).to(device)


class OnlyLoss(nn.Module):
    """An FP32 model under autocast."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, is_cast=True, **inputs):
        with torch.autocast(self.model.device.type, torch.bfloat16, enabled=is_cast):
            return self.model(**inputs).loss


@pytest.fixture
def process_group():
    """Of one rank, which sends nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    yield
    distributed.destroy_process_group()


@pytest.mark.xdist_group("backend_training")
@pytest.mark.usefixtures("process_group")
def test_training_with_autocast_checkpointing_and_data_parallelism(gpu_device):
    model = llama(gpu_device).float()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model = OnlyLoss(model)
    # Small buckets, so that Dynamo splits the graph at their seams.
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    parallel.register_comm_hook(None, noop_hook)
    parallel = compiled(parallel)
    assert_as_accurate_as_stock(
        lambda _, inputs: parallel(**inputs),
        result_of,
        model,
        padded_batch(gpu_device),
        exact_function=lambda model, inputs: model(is_cast=False, **inputs),
    )
    assert taken() >= {ATTENTION, "gated_linear", "linear_cross_entropy"}


class Block(nn.Module):
    """Large enough for the default policy."""

    def __init__(self, width=1024):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, 2048, bias=False)

    def forward(self, x, labels):
        q, k, v = self.qkv(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        logits = self.head(x + attended.transpose(1, 2).flatten(2))
        return functional.cross_entropy(logits.float().flatten(0, 1), labels.flatten())


@pytest.mark.xdist_group("backend_loss")
def test_the_default_policy_trains_from_cuda_graphs_and_sees_new_weights(gpu_device):
    model = Block().to(gpu_device, torch.bfloat16)
    function = compiled(result_of, options=None, mode="reduce-overhead", fullgraph=True)
    # A warm-up, the capture, and replays.
    for _ in range(4):
        inputs = {
            "x": torch.randn(6, 1024, 1024, device=gpu_device, dtype=torch.bfloat16),
            "labels": torch.randint(2048, (6, 1024), device=gpu_device),
        }
        torch.compiler.cudagraph_mark_step_begin()
        assert_as_accurate_as_stock(function, result_of, model, inputs)
        with torch.no_grad():
            model.qkv.weight *= -1.1
    assert taken() == {ATTENTION, "linear", "linear_cross_entropy"}
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.xdist_group("backend_encoders")
@torch.no_grad()
def test_a_padded_bert_at_two_sizes_compiles_once(gpu_device):
    model = transformer("Bert", "Model", layers=1, hidden_act="gelu_pytorch_tanh")
    model = model.to(gpu_device).eval()

    def hidden_states(model, inputs):
        return model(inputs["input_ids"], inputs["attention_mask"]).last_hidden_state

    function = compiled(hidden_states, dynamic=True, fullgraph=True)
    for batch, seqlen in ((3, 40), (5, 72)):
        inputs = padded_batch(gpu_device, batch, seqlen)
        assert_as_accurate_as_stock(function, hidden_states, model, inputs)
    assert counters["stats"]["unique_graphs"] == 1
    assert taken() >= {ATTENTION, COPIED, "linear_activation with gelu", "linear_bias_residual"}


@pytest.mark.xdist_group("backend_decoders")
@torch.no_grad()
def test_a_padded_llama_runs_from_a_cuda_graph_and_reports_from_inductors_cache(gpu_device):
    model = llama(gpu_device).eval()
    reports = []
    for _ in range(2):
        torch.compiler.reset()
        backend.clear_report()
        function = compiled(logits_of, FORCE | {"triton.cudagraphs": True}, fullgraph=True)
        for _ in range(3):
            assert_as_accurate_as_stock(function, logits_of, model, padded_batch(gpu_device))
        reports.append(backend.report())
    # The rotary angles are a GEMM in FP32.
    gemms = {"joined_linear", "gated_linear", "linear_residual", "linear", "matmul"}
    assert taken() == {ATTENTION, "rotary_embedding", "stored once", *gemms}
    assert counters["aot_autograd"]["autograd_cache_hit"]
    assert reports[0] == reports[1]
    assert not counters["inductor"]["cudagraph_skips"]


@pytest.mark.xdist_group("backend_decoders")
@torch.no_grad()
def test_a_mixture_of_experts(gpu_device):
    """Every token goes to every expert, since a choice that rounding changed would swamp the error."""
    experts = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 64}
    model = transformer("Qwen3Moe", layers=1, num_key_value_heads=1, use_cache=False, **experts)
    model = model.to(gpu_device).eval()
    model.set_experts_implementation("grouped_mm")
    function = compiled(logits_of, fullgraph=True)
    assert_as_accurate_as_stock(function, logits_of, model, padded_batch(gpu_device))
    assert "grouped_mm" in taken()


class VisionBlock(nn.Module):
    """As torchvision writes it, on an odd count of tokens."""

    def __init__(self, width=128):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)

    def forward(self, input):
        x = self.norm(input)
        return input + self.attention(x, x, x, need_weights=False)[0]


@pytest.mark.xdist_group("backend_encoders")
@torch.no_grad()
def test_a_vision_transformers_attention_in_fp16(gpu_device):
    model = VisionBlock().to(gpu_device, torch.float16).eval()
    inputs = {"input": torch.randn(3, 197, 128, device=gpu_device, dtype=torch.float16)}
    assert_as_accurate_as_stock(compiled(result_of), result_of, model, inputs)
    assert taken() == {ATTENTION, "layer_norm", "linear"}


@pytest.mark.xdist_group("backend_encoders")
def test_a_convolutional_network_trains(gpu_device):
    model = nn.Sequential(
        nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        nn.BatchNorm2d(64),
        nn.SiLU(),
        nn.Conv2d(64, 64, 3, padding=1),
        nn.Flatten(),
    )
    layout = {"device": gpu_device, "dtype": torch.bfloat16, "memory_format": torch.channels_last}
    inputs = {"input": torch.randn(4, 3, 32, 32).to(**layout)}
    assert_as_accurate_as_stock(compiled(result_of), result_of, model.to(**layout), inputs)
    assert taken() == {"conv2d"}


@pytest.mark.xdist_group("backend_training")
def test_lora_trains(gpu_device):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = peft.get_peft_model(llama(gpu_device), config)
    assert_as_accurate_as_stock(compiled(loss_of), loss_of, model, padded_batch(gpu_device))
    assert taken() >= {ATTENTION, "linear", "linear_cross_entropy"}


@pytest.mark.xdist_group("backend_loss")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_gradients_that_pytorchs_gemms_finish(gpu_device, dtype):
    """Those of linear_cross_entropy and grouped_mm, with ragged chunks and groups, and an empty group."""
    shapes = {"x": (300, 64), "experts": (3, 128, 64), "weight": (520, 128), "bias": (520,)}
    model = nn.ParameterDict({name: 0.3 * torch.randn(each) for name, each in shapes.items()})
    inputs = {
        "labels": torch.randint(520, (300,), device=gpu_device),
        "offs": torch.tensor([101, 101, 300], device=gpu_device, dtype=torch.int32),
    }

    def fused(model, inputs):
        hidden = ours.grouped_mm(model.x, model.experts.mT, offs=inputs["offs"])
        return ours.linear_cross_entropy(
            hidden, model.weight, inputs["labels"], linear_bias=model.bias, chunk_rows=128
        )

    def plain(model, inputs):
        hidden = torch.cat([model.x[:101] @ model.experts[0].T, model.x[101:] @ model.experts[2].T])
        logits = functional.linear(hidden, model.weight, model.bias)
        return functional.cross_entropy(logits.float(), inputs["labels"])

    assert_as_accurate_as_stock(fused, plain, model.to(gpu_device, dtype), inputs)
