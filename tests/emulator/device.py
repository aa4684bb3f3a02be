"""The stand-in device, with launches that really run."""

import ctypes
import hashlib
import math
import struct
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from compiled import CACHES, cached_file, cuda_to_ptx
from standin import HARDWARE, StandIn

from emulator import tensor_maps
from emulator.parsing import parse
from rooftile.build.modules import recipe_for, source_key
from rooftile.build.sass import struct_layout
from rooftile.measure.check.checker import FINITE_POISON, NAN_POISON, CaseChecker, GuardedWorkspace
from rooftile.runtime.binding import Runtime
from rooftile.runtime.loaded import Loaded
from rooftile.runtime.lookup import find_kernel
from rooftile.settings.config import load_settings
from rooftile.spec import Cuda, Plan

HERE = Path(__file__).parent
EVERYWHERE = (1, 2**62)
_PARAMETER_BYTES = 4096
_COMPILE = ("g++", "-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden")
_texts = {}


class Fault(Exception):
    """The kernel did what a GPU would not survive, or not always."""


@cache
def _library():
    digest = hashlib.sha256(" ".join(_COMPILE).encode())
    for path in sorted([*HERE.glob("*.h"), *HERE.glob("*.cpp")]):
        digest.update(path.read_bytes())

    def compile_to(path):
        subprocess.run([*_COMPILE, HERE / "emulator.cpp", "-o", path], check=True)

    path = cached_file(CACHES / f"emulator-{digest.hexdigest()[:12]}.so", compile_to)
    library = ctypes.CDLL(path)
    library.load_program.restype = ctypes.c_void_p
    library.launch_program.restype = ctypes.c_char_p
    return library


def ptx_of(source, target):
    """Remembered, since finding the PTX of a CUDA source reads all its headers."""
    key = (source_key(source), target)
    if key not in _texts:
        if isinstance(source, Cuda):
            _texts[key] = cuda_to_ptx(source, target).read_text()
        else:
            _texts[key] = recipe_for(source, target).text
    return _texts[key]


@cache
def _program(text, symbol):
    entry = parse(text, symbol)
    return entry, ctypes.c_void_p(_library().load_program(entry.listing.encode()))


def _three_axes(extents):
    return (*extents, 1, 1)[:3]


def _packed_parameters(entry, values):
    assert [value.nbytes for value in values] == [size for _, size in entry.parameters]
    parameters = bytearray(_PARAMETER_BYTES)
    for value, (offset, size) in zip(values, entry.parameters, strict=True):
        parameters[offset : offset + size] = value.tobytes()
    return bytes(parameters)


class Emulated(StandIn):
    """It has few SMs, so that a small case has several waves. `shuffled` starts blocks in any order.

    `spoil` edits the PTX before it runs.
    """

    def __init__(self, *, shuffled=True, spoil=str, sm_count=4, **hardware):
        super().__init__()
        self.hardware = replace(HARDWARE, sm_count=sm_count, **hardware)
        self.description = replace(self.description, hardware=self.hardware)
        self.spoil = spoil
        self.shuffled = shuffled
        self._launches = 0
        # The addresses that a kernel may touch, as each array's first and its end.
        self._extents = set()

    def pointer(self, array, offset_bytes):
        if isinstance(array, int):
            self._extents.add(EVERYWHERE)
            return np.uint64(array + offset_bytes)
        self._extents.add(np.lib.array_utils.byte_bounds(array))
        return np.uint64(array.ctypes.data + offset_bytes)

    def tensor_map(self, layout, array):
        address = self.pointer(array, layout.offset_bytes)
        if not tensor_maps.is_valid(layout, address):
            raise Fault(f"the driver would refuse {layout}")
        return tensor_maps.pack(layout, address)

    def program(self, function):
        """The function's parsed entry, and the emulator's handle of it."""
        text = ptx_of(function.source, self.hardware.target)
        return _program(self.spoil(text), function.symbol)

    def launcher(self, cubin, launch):
        assert self.hardware.target in launch.function.opcodes
        entry, program = self.program(launch.function)
        grid = _three_axes(launch.grid)
        block = _three_axes(launch.block)
        cluster = entry.cluster or math.prod(launch.cluster or ())
        shared_bytes = entry.static_shared_bytes + launch.shared_bytes
        resident_clusters = max(1, self.hardware.sm_count // cluster)
        assert 0 < grid[0] < 2**31
        assert 0 < grid[1] < 2**16
        assert 0 < grid[2] < 2**16
        assert grid[0] % cluster == 0
        assert math.prod(block) <= entry.most_threads
        assert shared_bytes <= self.hardware.shared_bytes_per_block
        # The Launch of emulator.cpp, but for how it is shuffled.
        sizes = struct.pack("9I", *grid, *block, cluster, shared_bytes, resident_clusters)
        own_extents = [np.lib.array_utils.byte_bounds(each) for each in entry.global_variables]

        def bind(values):
            parameters = _packed_parameters(entry, values)

            def call(stream=None):
                self._launches += 1
                shuffling = struct.pack("2I", self.shuffled, self._launches)
                extents = np.array([*self._extents, *own_extents], np.uint64)
                fault = _library().launch_program(
                    program, sizes + shuffling, parameters, extents.tobytes(), len(extents)
                )
                if fault:
                    raise Fault(f"{launch.function.symbol}: {fault.decode()}")

            return call

        return bind

    def bind(self, launches, operands, workspace=None):
        self._extents.clear()
        return _WithoutCubins(self, None).bind(launches, operands, workspace)

    def fault(self, problem, case, plan, datasets=None):
        """What the product's own check says of a plan: None if it passes on every dataset."""
        assert isinstance(plan, Plan), plan
        bench = CaseChecker(self, problem, case)
        space = GuardedWorkspace(self, plan.workspace_bytes, plan.bytes_to_zero)
        for seed, dataset in enumerate(datasets or problem.datasets(case)):
            poison = FINITE_POISON if dataset == "special" else NAN_POISON
            bench.stage(bench.draw(dataset, seed), poison=poison)
            bench.run(self.bind(plan.launches, bench.operands, space.buffer.array))
            fault = bench.examine([space]).fault
            if fault:
                return f"{dataset}: {fault}"
        return None


def load(catalogue, name, problem, caller, device, fields=()):
    """As `rooftile.load`, for a caller whose arrays are in this process's memory."""
    entrant = find_kernel(catalogue.folders, name, problem, dict(fields))
    loaded = Loaded(entrant, load_settings(), lambda arrays: caller)
    runtime = _WithoutCubins(device, SimpleNamespace(runnable=lambda plan, hardware: plan))
    loaded._code = SimpleNamespace(device=lambda _: device, runtime=lambda *_: runtime)
    return loaded


class _WithoutCubins(Runtime):
    """It learns a kernel's parameters from its PTX."""

    def _inspection(self, function):
        entry, _ = self.device.program(function)
        return SimpleNamespace(
            parameter_bytes=[size for _, size in entry.parameters],
            struct_layout=struct_layout(entry.exported_params),
        )

    def _cubin(self, function):
        return None
