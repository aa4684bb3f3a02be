"""A `python` that starts at once, by forking a server that has imported the third-party libraries.

A workflow starts a dozen interpreters, which spend half of its time on imports. Nothing of rooftile's
is preloaded, so a fork imports the library and the families that its own environment leads to.

A fork is no child of its caller's, and gets no signal but the caller's death. Tests of signals, of
imports or of an installation therefore start the real interpreter.
"""

import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).parent


@contextmanager
def preloaded_python(python, env, wrapper=()):
    """The path of a program that stands for `python`. The server runs under the command `wrapper`.

    Every fork searches the PYTHONPATH of `env`, after its own.
    """
    # A short path, because it holds a socket.
    with tempfile.TemporaryDirectory(prefix="python", dir="/tmp") as folder:
        program = Path(folder, "python")
        address = Path(folder, "socket")
        client = shlex.join([str(python), "-I", "-S", str(HERE / "client.py"), str(address)])
        program.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        program.chmod(0o700)
        with subprocess.Popen(
            [*wrapper, python, HERE / "server.py", address, program],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as server:
            assert server.stdout.readline() == b"ready\n"
            yield str(program)
