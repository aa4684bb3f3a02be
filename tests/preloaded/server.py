"""Imports the libraries, and then forks for each client until its standard input is closed."""

import atexit
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress

LIBRARIES = (
    "ipykernel.debugger",
    "ipykernel.kernelapp",
    "jinja2",
    "jsonschema",
    "jupytext",
    "markdown_it",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_svg",
    "ml_dtypes",
    # It notes the real interpreter, which the harness's workers then use.
    "multiprocessing.spawn",
    "pandas",
    "papermill",
    "psutil",
    "seaborn",
    "snakemake.cli",
    "snakemake.executors.local",
    "snakemake.workflow",
    "typer",
)


def become(module, arguments, folder, environment):
    """Takes on what a new interpreter would have read as it started."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    searched = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = [folder, *map(os.path.abspath, searched)]
    importlib.invalidate_caches()
    sys.argv = [module, *arguments]
    tempfile.tempdir = None
    if module == "ipykernel_launcher":
        # Both come from variables, which were read as the libraries were imported.
        sys.argv.append(f"--IPKernelApp.parent_handle={os.getppid()}")
        sys.modules["matplotlib"].rcParams["backend"] = "module://matplotlib_inline.backend_inline"


def run(module):
    """As `python -m`, but without taking every module apart at the end."""
    code = 0
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def kill_with_the_client(connection, pid):
    with suppress(OSError):
        connection.recv(1)
        os.killpg(pid, signal.SIGKILL)


def serve(connection):
    """Runs the client's command in another fork, so that this one can report a death by a signal."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as file:
        (module, *arguments), folder, environment = marshal.load(file)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    pid = os.fork()
    if pid == 0:
        os.setsid()
        connection.close()
        become(module, arguments, folder, environment)
        run(module)
    threading.Thread(target=kill_with_the_client, args=(connection, pid)).start()
    _, status = os.waitpid(pid, 0)
    with suppress(OSError):
        connection.sendall(str(os.waitstatus_to_exitcode(status)).encode())
    os._exit(0)


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main(address, program):
    # This script's folder.
    del sys.path[0]
    # Or importing the kernel's debugger would print a warning about breakpoints.
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"
    gc.disable()
    for library in LIBRARIES:
        importlib.import_module(library)
    assert "rooftile" not in sys.modules
    # Or a fork's first collection would copy every page.
    gc.freeze()
    gc.enable()
    # So that the interpreters that a fork starts are forks too.
    sys.executable = program
    signal.signal(signal.SIGCHLD, reap)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            serve(connection)
        connection.close()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
