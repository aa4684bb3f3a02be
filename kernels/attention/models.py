"""The timed cases of models.yaml."""

from functools import cache
from pathlib import Path
from typing import Any

from rooftile.settings.schemas import load_yaml
from rooftile.spec import Case

from .cases import sized
from .masks import Pattern
from .padding import timed_lengths


@cache
def _models() -> dict[str, Any]:
    models: dict[str, Any] = load_yaml(Path(__file__).with_name("models.yaml"))
    return models


def shapes(kind: str, *, causal: bool | None = None) -> list[Case]:
    """Those in every model's list of this name. With `causal`, only of the models that are, or are not."""
    found = []
    for model in _models().values():
        layer = model["layer"]
        if causal in (None, layer.get("causal", False)):
            found += [_case(layer, *shape) for shape in model.get(kind, ())]
    return found


def _case(
    layer: dict[str, int], batch: int, queries: int, keys: int, more: dict[str, Any] | None = None
) -> Case:
    heads = layer["heads"]
    case = sized(batch, queries, keys, heads, layer.get("kv_heads", heads), layer["head_size"])
    if "v_head_size" in layer:
        case["v_head_size"] = layer["v_head_size"]
    for name, value in (more or {}).items():
        case[name] = int(Pattern[value.upper()]) if name == "pattern" else value
    return case


def packed_twin(padded: Case) -> Case:
    """The same sequences, end to end."""
    tokens = int(timed_lengths(padded["batch"], padded["keys"]).sum())
    return {**padded, "queries": tokens, "keys": tokens, "longest": padded["keys"]}
