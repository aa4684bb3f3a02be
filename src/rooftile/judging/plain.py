"""How the judge loads a file, draws inputs and builds a model.

The script that shows a fault quotes these functions, so they use nothing but PyTorch and each other.
"""

import contextlib
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from unittest import mock

import torch

from rooftile.variations import Variation


def load(name: str, source: str, path: str, context: Mapping[str, object]) -> types.ModuleType:
    """A solution sees its task's names, as it does in KernelBench."""
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({key: value for key, value in context.items() if key[:2] != "__"})
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def draw(task: types.ModuleType, seed: int, device: str) -> list[object]:
    torch.manual_seed(seed)
    try:
        with torch.device(device):
            inputs = task.get_inputs()
    except (RuntimeError, TypeError) as error:
        # Some inputs can be made only on the host.
        if isinstance(error, torch.OutOfMemoryError) or device == "meta":
            raise
        inputs = task.get_inputs()
    return [x.to(device) if isinstance(x, torch.Tensor) else x for x in inputs]


def draw_varied(
    task: types.ModuleType, seed: int, device: str, variation: Variation
) -> list[object]:
    """The random numbers change where they are made, so a triangular matrix or a softmax stays one."""

    class Varied(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self,
            func: Callable[..., torch.Tensor],
            _: object,
            args: Sequence[object] = (),
            kwargs: Mapping[str, object] | None = None,
        ) -> torch.Tensor:
            x = func(*args, **(kwargs or {}))
            makers = (torch.rand, torch.randn, torch.rand_like, torch.randn_like)
            if func not in makers or x.numel() < 2:
                return x
            # A few rows at a time, since a variation's temporaries are several times their size.
            for rows in x.detach().split(max(1, (len(x) << 26) // x.numel())):
                normal = torch.randn_like(rows, dtype=torch.float32)
                rows.copy_(variation(normal, torch.rand_like(normal)))
            return x.detach()

    def is_continuous(x: object) -> bool:
        """Indices, masks and labels are not, and they stay as the task draws them."""
        if not isinstance(x, torch.Tensor) or not x.is_floating_point():
            return False
        return any(bool(part.float().frac().any()) for part in x.reshape(-1).split(1 << 24))

    kept = {n: x for n, x in enumerate(draw(task, seed, device)) if not is_continuous(x)}
    with Varied():
        return [kept.get(n, x) for n, x in enumerate(draw(task, seed, device))]


@contextlib.contextmanager
def drawn_parameters(wanted: Collection[tuple[int, float]]) -> Iterator[None]:
    """Parameters that would start as all ones or all zeros get random values as they are made.

    The values depend only on the count and the constant, so two models get the same ones whatever they
    call them, and what a constructor precomputes follows. `wanted` has those pairs.
    """

    def redrawn(tensor: torch.Tensor) -> torch.Tensor:
        for value in (0.0, 1.0) if tensor.is_floating_point() and not tensor.is_meta else ():
            if (tensor.numel(), value) in wanted and (tensor.data == value).all():
                generator = torch.Generator().manual_seed(2 * tensor.numel() + int(value))
                noise = torch.rand(tensor.numel(), generator=generator, device="cpu") - 0.5
                tensor.data = (value + noise).view(tensor.shape).to(tensor)
        return tensor

    def then_redrawn(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        return lambda *args, **kwargs: redrawn(function(*args, **kwargs))

    def register_buffer(
        module: object, name: str, tensor: object, *args: bool, **kwargs: bool
    ) -> None:
        is_statistic = isinstance(tensor, torch.Tensor) and ("mean" in name or "var" in name)
        register(module, name, redrawn(tensor) if is_statistic else tensor, *args, **kwargs)

    nn = torch.nn
    register = nn.Module.register_buffer
    fillers = {
        name: then_redrawn(getattr(nn.init, name)) for name in ("ones_", "zeros_", "constant_")
    }
    with (
        mock.patch.dict(vars(nn.init), fillers),
        mock.patch.object(nn.Parameter, "__new__", then_redrawn(nn.Parameter.__new__)),
        mock.patch.object(nn.Module, "register_buffer", register_buffer),
        mock.patch.object(nn.modules.batchnorm._NormBase, "reset_running_stats", lambda _: None),
    ):
        yield


def build(
    make: Callable[..., torch.nn.Module], task: types.ModuleType, seed: int, eval_mode: bool
) -> torch.nn.Module:
    """As in KernelBench, two models get the same parameters by being built from the same seed."""
    torch.manual_seed(seed)
    arguments = task.get_init_inputs() if hasattr(task, "get_init_inputs") else []
    torch.manual_seed(seed)
    model = make(*arguments)
    if eval_mode:
        model.eval()
    return model


def copy_parameters(reference: torch.nn.Module, model: torch.nn.Module) -> bool:
    """By name, or else in order. It copies nothing, and says so, unless every parameter has a place."""
    given = dict(reference.named_parameters())
    places = dict(model.named_parameters()) | dict(model.named_buffers())
    if not given.keys() <= places.keys():
        places = dict(zip(given, model.parameters(), strict=False))
    if not all(name in places and places[name].numel() == given[name].numel() for name in given):
        return False
    for name, value in (given | dict(reference.named_buffers())).items():
        if name in places and places[name].numel() == value.numel():
            places[name].data.copy_(value.reshape(places[name].shape))
    return bool(given)


def convert_floats(model: torch.nn.Module, convert: Callable[[torch.Tensor], object]) -> None:
    """Even those that are neither parameters nor buffers, such as an RNN's first state."""
    model._apply(lambda tensor: convert(tensor) if tensor.is_floating_point() else tensor)
    for module in model.modules():
        for name, value in list(vars(module).items()):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                setattr(module, name, convert(value))


def flattened(result: object) -> list[object]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, (tuple, list)):
        return [leaf for each in result for leaf in flattened(each)]
    return [] if result is None else [result]


def copies(inputs: Sequence[object]) -> list[object]:
    return [x.detach().clone() if isinstance(x, torch.Tensor) else x for x in inputs]


def overwritten(places: Sequence[object], inputs: Sequence[object]) -> list[object] | None:
    """Puts the inputs in an earlier call's tensors, if they fit, leaving no trace in their versions."""
    old = [x for x in places if isinstance(x, torch.Tensor)]
    new = [x for x in inputs if isinstance(x, torch.Tensor)]
    if [(x.shape, x.dtype) for x in old] != [(x.shape, x.dtype) for x in new]:
        return None
    for place, values in zip(old, new, strict=True):
        place.data.copy_(values)
    return [p if isinstance(x, torch.Tensor) else x for p, x in zip(places, inputs, strict=False)]


def widened(inputs: Sequence[object]) -> list[object]:
    """Copies, in float64 where they are of a type that one computes in."""
    narrow = (torch.float32, torch.float16, torch.bfloat16)
    return [
        x.double() if isinstance(x, torch.Tensor) and x.dtype in narrow else copies([x])[0]
        for x in inputs
    ]
