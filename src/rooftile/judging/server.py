"""The process that imports PyTorch once and forks the workers. It never starts CUDA, which cannot be forked.

Its arguments are the request's file and the id of its parent, to which it prints a line of JSON for
the device, one for each row, and one when it has finished.
"""

import gc
import json
import multiprocessing
import os
import pickle
import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import asdict
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from rooftile.gpu.device import backend
from rooftile.judging.contestant import headline
from rooftile.judging.records import Request
from rooftile.judging.scheduler import Scheduler
from rooftile.judging.worker import CONTEXT_BYTES, open_timer
from rooftile.measure.timing.clock import cold_sample
from rooftile.measure.workers.process import die_with
from rooftile.runs.store import Row

# Each takes seconds to import, which every worker would otherwise spend.
_ALWAYS = ("torch._dynamo", "torch.utils.cpp_extension")
_TO_COMPILE = ("torch._inductor.compile_fx", "torch._inductor.codegen.triton", "triton.language")
_PLAIN = "--plain"


def _preload(request: Request) -> None:
    for module in (*_ALWAYS, *(_TO_COMPILE if request.options.compile else ())):
        with suppress(ImportError):
            import_module(module)
    if request.options.compile:
        # The digests of PyTorch and of Triton, which key their caches.
        with suppress(Exception):
            import_module("torch._inductor.codecache").torch_key()
            import_module("triton.runtime.cache").triton_key()
    if request.gpu:
        backend().import_packages()


def _describe(request: Request, connection: Connection) -> None:
    """In a fork, as a worker will be. It also leaves the timer's kernels in CuPy's cache."""
    try:
        free_bytes = sys.maxsize
        if request.gpu:
            torch.zeros(1, device="cuda")
            free_bytes = torch.cuda.mem_get_info()[0] - CONTEXT_BYTES
        device = open_timer(request)
        cold_sample(device, lambda: None)
        description = asdict(device.description)
        description["packages"]["torch"] = str(torch.__version__)
        connection.send({"device": description, "free_bytes": free_bytes})
    except Exception as error:
        traceback.print_exc()
        connection.send({"error": headline(error)})


def _described(request: Request) -> Row:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=_describe, args=(request, theirs))
    process.start()
    theirs.close()
    try:
        found: Row = ours.recv()
    except EOFError:
        found = {"error": "opening the GPU ended the process"}
    process.join()
    return found


def _say(message: Row) -> None:
    # An import may have printed part of a line.
    print(f"\n{json.dumps(message)}", flush=True)


def main(path: str, parent: str, *flags: str) -> None:
    die_with(int(parent), signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    request: Request = pickle.loads(Path(path).read_bytes())
    if _PLAIN not in flags:
        _preload(request)
    found = _described(request)
    if "error" in found and _PLAIN not in flags:
        # One of those imports may have started CUDA.
        _say({"warning": f"starting again without the early imports, after {found['error']}"})
        os.execv(sys.executable, [*sys.orig_argv, _PLAIN])
    _say(found)
    if "error" in found:
        return
    # Otherwise each worker's collector would walk, and so copy, all that has been imported.
    gc.freeze()
    Scheduler(request, found["free_bytes"], lambda key, row: _say({"key": key, "row": row})).run()
    _say({"finished": True})


if __name__ == "__main__":
    main(*sys.argv[1:])
