"""Runs a solution's code: under its own flags, with its builds watched, and its faults as verdicts."""

import hashlib
import re
import shutil
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch

from rooftile.judging import plain
from rooftile.judging.records import (
    BUILD_FAILED,
    CRASHED,
    MAIN,
    NOT_COMPUTING,
    NOT_JUDGED,
    Solution,
    Verdict,
)
from rooftile.judging.reference import Inputs, Reference, load_task
from rooftile.judging.tensors import synchronize
from rooftile.precision import PINNED, current_flags, set_flags

_LONGEST_REASON = 200
_TORCH_FOLDER = str(Path(torch.__file__).parent)


def headline(error: BaseException) -> str:
    """One line of an exception, without this machine's folders."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # A compiler's log starts with its command.
    line = next((line for line in lines[1:] if re.search(r"\berror( #\S+)?:", line)), lines[0])
    line = re.sub(r"(?<![\w.])/(?:[^\s/'\":]+/)+", "", line)
    return f"{type(error).__name__}: {line[:_LONGEST_REASON]}".removesuffix(": ")


def _watched() -> dict[str, object]:
    """What a solution could replace to change the answer, the comparison or the clock."""
    owners: dict[str, object] = {
        "time": time,
        "torch": torch,
        "torch.cuda": torch.cuda,
        "torch.cuda.Event": torch.cuda.Event,
        "torch.linalg": torch.linalg,
        "torch.nn.functional": torch.nn.functional,
        "torch.Tensor": torch.Tensor,
    }
    for name, value in vars(torch.nn).items():
        if isinstance(value, type):
            owners[f"torch.nn.{name}"] = value
    owners |= {name: each for name, each in sys.modules.items() if name.startswith("rooftile.")}
    return {
        f"{label}.{name}": value
        for label, owner in owners.items()
        for name, value in vars(owner).items()
        if callable(value) and not name.startswith("_")
    }


def _leave_side_stream() -> None:
    """A graph's capture that fails leaves its stream current, and the generator unusable."""
    cuda = torch.cuda
    # If the GPU has failed, the next call to it says so.
    with suppress(RuntimeError):
        if cuda.is_initialized() and cuda.current_stream() != cuda.default_stream():
            cuda.set_stream(cuda.default_stream())
            cuda.synchronize()
            generator = cuda.default_generators[0]
            generator.graphsafe_set_state(generator.clone_state())


class Contestant:
    """`failed_builds` has each failed build's message. A build that is in it is not tried again."""

    def __init__(
        self, solution: Solution, folder: Path, device: str, failed_builds: dict[str, str]
    ) -> None:
        self.solution = solution
        self.path = solution.path or folder / MAIN
        self.failed_builds = failed_builds
        self.builds_tried = 0
        # The messages of those that this process has met.
        self.failures: list[str] = []
        self.flags = dict(PINNED)
        self._device = device
        self._has_run = False
        self._lacking: str | None = None
        self._module: ModuleType | None = None
        self._originals: dict[str, object] = {}

    def load(self, task_source: str) -> None:
        context = vars(load_task(task_source))
        self.watch_builds()
        self._originals = _watched()
        sys.path.append(str(self.path.parent))
        with self.running("on import", BUILD_FAILED):
            self._module = plain.load(
                "solution", self.solution.files[MAIN], str(self.path), context
            )
        if not callable(getattr(self._module, "ModelNew", None)):
            raise Verdict(BUILD_FAILED, "it defines no ModelNew")

    def build(self, reference: Reference, *, copying: bool = False) -> torch.nn.Module | None:
        """A model with the reference's parameters. With `copying`, None if they cannot be copied in."""
        with self.running("in its constructor"):
            with plain.drawn_parameters(() if copying else reference.drawn):
                model = self.construct(reference.task, reference.seed, reference.eval_mode)
            if copying and not plain.copy_parameters(reference.model, model):
                return None
            return model.to(self._device)

    def construct(self, task: ModuleType, seed: int, eval_mode: bool) -> torch.nn.Module:
        assert self._module
        return plain.build(self._module.ModelNew, task, seed, eval_mode)

    def prepare(self, model: torch.nn.Module, task: ModuleType) -> None:
        """Makes the outputs for a solution that is passed them."""
        if not self.solution.path:
            model.prepare_outputs(task.OUTPUTS, self._device)

    def call(self, model: torch.nn.Module, task: ModuleType, inputs: Inputs) -> object:
        self.prepare(model, task)
        # Otherwise a solution on another stream would race with its inputs, and be wrong by chance.
        synchronize(self._device)
        with self.running("when called"):
            result = model(*inputs)
            synchronize(self._device)
        self._has_run = True
        return result

    @contextmanager
    def running(self, when: str, verdict: str = CRASHED) -> Iterator[None]:
        """The flags that the solution sets last from one such block to the next, and apply in no other."""
        set_flags(self.flags)
        try:
            with torch.no_grad():
                yield
        except (Verdict, KeyboardInterrupt):
            raise
        except BaseException as error:
            traceback.print_exc()
            self._check_tools(error)
            if self.failures and not self._has_run:
                raise Verdict(BUILD_FAILED, self.failures[0]) from error
            raise Verdict(verdict, f"{when}, {headline(error)}") from error
        finally:
            self.flags = current_flags()
            set_flags(PINNED)
            _leave_side_stream()
        self._check_tools(None)

    def _check_tools(self, error: BaseException | None) -> None:
        """What this machine lacks is no fault of the solution."""
        package = (error.name or "") if isinstance(error, ModuleNotFoundError) else ""
        if package in ("triton", "tvm_ffi", "cupy", "tilelang", "cutlass", "flashinfer"):
            self._lacking = package
        if self._lacking:
            raise Verdict(NOT_JUDGED, f"it needs {self._lacking}, which this machine lacks")

    @property
    def allows_tf32(self) -> bool:
        return "tf32" in (self.flags.get("fp32_cuda_matmul"), self.flags.get("fp32_cuda_conv"))

    def check_untampered(self) -> None:
        """PyTorch replaces some of its own functions as it compiles, and those do not count."""
        for name, value in _watched().items():
            is_method = name.startswith("torch.Tensor.") and hasattr(torch._C.TensorBase, name[13:])
            if value is self._originals.get(name, None if is_method else value):
                continue
            code = getattr(value, "__code__", None)
            if not (code and code.co_filename.startswith(_TORCH_FOLDER)):
                raise Verdict(NOT_COMPUTING, f"it replaces {name}")

    def watch_builds(self) -> None:
        """A solution may catch a failed build and fall back on PyTorch, so each is noted where it fails."""
        import torch.utils.cpp_extension as extensions

        extensions.load = self._noting(extensions.load)
        extensions.load_inline = self._noting(extensions.load_inline)
        sources = "\n".join(self.solution.files.values())
        if "triton" in sources and find_spec("triton"):
            from triton.compiler.errors import CompilationError

            self._note_each(CompilationError)
        if "cupy" in sources and find_spec("cupy"):
            from cupy.cuda.compiler import CompileException

            self._note_each(CompileException)

    def _note_each(self, kind: type[Exception]) -> None:
        original = kind.__init__

        def noted(error: Exception, *args: object, **kwargs: object) -> None:
            original(error, *args, **kwargs)
            # Triton's autotuner drops a configuration by raising a subclass.
            if type(error) is kind:
                self.failures.append(f"{kind.__module__.split('.')[0]} could not compile a kernel")

        kind.__init__ = noted  # type: ignore[method-assign,assignment]

    def _noting(self, build: Callable[..., object]) -> Callable[..., object]:
        @wraps(build)
        def noted(*args: object, **kwargs: object) -> object:
            self.builds_tried += 1
            # A folder may be a new temporary one each time.
            inputs = (args, {k: v for k, v in kwargs.items() if k != "build_directory"})
            key = hashlib.sha256(ascii(inputs).encode()).hexdigest()
            if key in self.failed_builds:
                self.failures.append(self.failed_builds[key])
                raise RuntimeError(self.failed_builds[key])
            try:
                return build(*args, **kwargs)
            except Exception as error:
                traceback.print_exc()
                if "Ninja is required" in str(error):
                    self._lacking = "ninja"
                elif "CUDA_HOME" in str(error):
                    self._lacking = "the CUDA toolkit"
                elif not isinstance(error, TypeError) and not shutil.which("c++"):
                    self._lacking = "a C++ compiler"
                else:
                    self.failed_builds[key] = headline(error)
                    self.failures.append(headline(error))
                raise

        return noted
