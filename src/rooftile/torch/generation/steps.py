"""The decoding steps of one call of `generate`."""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from transformers import DynamicCache, GenerationConfig, PreTrainedModel

from rooftile.torch.backend.decisions import note_left, note_taken
from rooftile.torch.generation.cache import FixedCache
from rooftile.torch.generation.model_state import PLAIN_TYPES, ModelState
from rooftile.torch.generation.program import Program, inputs_of, program_of
from rooftile.torch.generation.recording import Unrecordable

if TYPE_CHECKING:
    from rooftile.torch.generation.capturing import Pool

OPERATION = "generate"
MOST_PROGRAMS = 64
# A cache grows by a quarter, and by at least this many tokens unless `generate` stops sooner.
USUAL_ROOM = 256
LEAST_ROOM = 16


@dataclass
class _Memory:
    """What outlasts a call of `generate`. It holds none of the model's tensors."""

    # Each is a key, with a program or the reason why there is none.
    programs: deque[tuple[Any, Program | str]] = field(default_factory=deque)
    # By the stream that replays their graphs.
    idle_pools: defaultdict[Any, list["Pool"]] = field(default_factory=lambda: defaultdict(list))


_MEMORIES = weakref.WeakKeyDictionary[PreTrainedModel, _Memory]()


def _form_of(arguments: Mapping[str, Any]) -> list[Any]:
    form: list[Any] = []
    for name, value in arguments.items():
        if type(value) is torch.Tensor:
            form.append((name, value.shape, value.dtype, value.device))
        elif type(value) in PLAIN_TYPES:
            form.append((name, value))
        else:
            raise Unrecordable(f"its argument {name} is a {type(value).__name__}")
    return form


class _Run:
    """The steps that one set of buffers has room for. The first runs the program, and the others its graph."""

    def __init__(
        self, model: PreTrainedModel, arguments: Mapping[str, Any], cache: FixedCache
    ) -> None:
        self.cache = cache
        self.form = _form_of(arguments)
        self._memory = _MEMORIES.setdefault(model, _Memory())
        self._arguments = {
            name: value.clone() if isinstance(value, torch.Tensor) else value
            for name, value in arguments.items()
        }
        state = ModelState(model)
        self._inputs = inputs_of(state.tensors, self._arguments, cache)
        self._device = cache.buffers[0].device
        cache.begin_step()
        self._program = self._find_program(model, state)
        self._replay: Callable[[], torch.Tensor] | None = None

    def _find_program(self, model: PreTrainedModel, state: ModelState) -> Program:
        kind = self._device.type
        autocast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
        key = (self.form, self.cache.form, autocast, state.description)
        programs = self._memory.programs
        found = next((each for its_key, each in list(programs) if its_key == key), None)
        if found is None:
            found = self._new_program(model, state)
            programs.appendleft((key, found))
            if len(programs) > MOST_PROGRAMS:
                programs.pop()
        if isinstance(found, str):
            raise Unrecordable(found)
        return found

    def _new_program(self, model: PreTrainedModel, state: ModelState) -> Program | str:
        try:
            program = program_of(model, state.tensors, self._arguments, self.cache)
        except Unrecordable as reason:
            return str(reason)
        if ModelState(model).description != state.description:
            return "a step changes the model's attributes"
        note_taken(OPERATION, [self._arguments["input_ids"]], "a CUDA graph")
        return program

    def _logits(self) -> torch.Tensor:
        # The record has autocast's casts.
        with torch.autocast(self._device.type, enabled=False):
            return self._program.logits(*self._inputs)

    def _next_logits(self) -> torch.Tensor:
        self.cache.begin_step()
        return self._logits()

    def first_step(self) -> Any:
        return self._finish(self._logits())

    def later_step(self, arguments: Mapping[str, Any]) -> Any:
        if self._replay is None and self._device.type == "cuda":
            self._replay = self._captured()
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor):
                self._arguments[name].copy_(value)
        return self._finish((self._replay or self._next_logits)())

    def _finish(self, logits: torch.Tensor) -> Any:
        self.cache.end_step()
        return self._program.output(logits=logits, past_key_values=self.cache.source)

    def _captured(self) -> Callable[[], torch.Tensor]:
        from rooftile.torch.generation.capturing import CapturedCall, Pool

        idle = self._memory.idle_pools[torch.cuda.current_stream(self._device)]
        try:
            pool = idle.pop()
        except IndexError:
            pool = Pool(self._device)
        weakref.finalize(self, idle.append, pool)
        return CapturedCall(self._next_logits, pool)


class Steps:
    """`generate` calls it in the model's place. A step that it cannot replay goes to the model."""

    def __init__(self, model: PreTrainedModel, settings: GenerationConfig) -> None:
        self._model = model
        self._most_new_tokens = settings.max_new_tokens
        self._most_tokens = settings.max_length
        self._steps_taken = 0
        self._run: _Run | None = None
        self._has_given_up = False

    def __call__(self, **arguments: Any) -> Any:
        tokens = arguments.get("input_ids")
        has_one_token = tokens is not None and tokens.shape[1:] == (1,)
        if has_one_token and not self._has_given_up:
            try:
                return self._step(**arguments)
            except Unrecordable as reason:
                note_left(OPERATION, [tokens], str(reason).partition("\n")[0])
                self._has_given_up = True
                self._run = None
        return self._model(**arguments)

    def _step(
        self,
        past_key_values: DynamicCache,
        attention_mask: torch.Tensor | None = None,
        **arguments: Any,
    ) -> Any:
        """Only the first step reads the mask, since `generate` extends that with ones."""
        self._steps_taken += 1
        run = self._run
        if run and run.cache.can_continue(past_key_values) and run.form == _form_of(arguments):
            return run.later_step(arguments)
        # The old buffers must go as the new ones are filled.
        self._run = run = None
        if "position_ids" not in arguments:
            raise Unrecordable("it takes no position_ids")
        cache = FixedCache(past_key_values, attention_mask, self._room(past_key_values))
        self._run = _Run(self._model, arguments, cache)
        return self._run.first_step()

    def _room(self, cache: DynamicCache) -> int:
        tokens: int = cache.get_seq_length()
        steps_left: int = self._most_tokens - tokens
        if self._most_new_tokens:
            steps_left = self._most_new_tokens - self._steps_taken
        return max(LEAST_ROOM, min(steps_left, max(USUAL_ROOM, tokens // 4)))
