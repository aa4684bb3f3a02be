"""Executes notebooks that are kept as percent-format scripts."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jupytext
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from rooftile.errors import RooftileError
from rooftile.files import write_whole

_KERNEL = "rooftile"
# The private kernel will be gone; Jupyter should open the result with its usual one.
_USUAL_KERNEL = {"name": "python3", "display_name": "Python", "language": "python"}
# Or each cell would be written to a database that nobody reads.
_NO_HISTORY = "--HistoryManager.enabled=False"
_SETUP = "from rooftile.collector import collect_rarely\ncollect_rarely()\ndel collect_rarely"
# A reset collects garbage, which takes longer than a short notebook unless the libraries' objects are frozen.
_RESET = "import gc\nif not gc.get_freeze_count(): gc.freeze()\n%reset -f"


def execute(
    scripts: Sequence[Path] | Mapping[str, Path],
    folder: Path,
    parameters: Mapping[str, Any],
    after_each: Callable[[Path], None] = lambda _: None,
) -> None:
    """Writes `<name>.ipynb` in `folder` for each script. A name that is not given is the file's.

    They share one kernel, emptied between them, since starting one takes longer than most notebooks.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="rooftile") as temporary:
        scratch = Path(temporary)
        named = scripts if isinstance(scripts, Mapping) else {path.stem: path for path in scripts}
        sources = {
            script: _as_notebook(script, scratch / f"{name}.ipynb", parameters)
            for name, script in named.items()
        }
        manager = _private_manager(scratch)
        manager.start_kernel()
        try:
            _run_silently(_SETUP, manager)
            for script, source in sources.items():
                _execute_one(script, source, folder / source.name, parameters, manager)
                after_each(script)
        finally:
            manager.shutdown_kernel(now=True)


def _as_notebook(script: Path, source: Path, parameters: Mapping[str, Any]) -> Path:
    notebook = jupytext.read(script)
    notebook.metadata["kernelspec"] = _USUAL_KERNEL
    jupytext.write(notebook, source)
    # papermill itself only warns.
    declared = papermill.inspect_notebook(str(source))
    if unknown := sorted(parameters.keys() - declared.keys()):
        raise RooftileError(
            f"{script} has no parameter {unknown[0]!r}; it has {', '.join(declared) or 'none'}"
        )
    return source


def _execute_one(
    script: Path, source: Path, executed: Path, parameters: Mapping[str, Any], kernel: KernelManager
) -> None:
    try:
        papermill.execute_notebook(
            str(source),
            str(executed),
            parameters=dict(parameters),
            progress_bar=False,
            request_save_on_cell_execute=False,
            km=kernel,
        )
    except papermill.PapermillExecutionError as error:
        raise RooftileError(f"{script} failed:{error}") from error
    _forget_times_and_paths(executed)
    _run_silently(_RESET, kernel)


def _run_silently(code: str, kernel: KernelManager) -> None:
    client = kernel.blocking_client()
    client.start_channels(iopub=False, stdin=False, hb=False, control=False)
    client.execute(code, silent=True, reply=True, timeout=60)
    client.stop_channels()


def _forget_times_and_paths(executed: Path) -> None:
    """So that the archive, which holds the notebook, says nothing of where or when it ran."""
    notebook = jupytext.read(executed)
    notebook.metadata = {"kernelspec": _USUAL_KERNEL}
    for number, cell in enumerate(notebook.cells):
        cell.id = str(number)
        cell.metadata = {"tags": cell.metadata.get("tags", [])}
        # A warning names the file that raised it, so warnings go to the log instead.
        for output in list(cell.get("outputs", ())):
            if output.get("name") == "stderr":
                print(f"{executed.stem}: {output['text']}", end="", file=sys.stderr)
                cell.outputs.remove(output)
    write_whole(executed, jupytext.writes(notebook, "ipynb"))


def _private_manager(scratch: Path) -> KernelManager:
    """This interpreter, not a user's `python3` kernelspec; and sockets, not ports to race for."""
    (scratch / _KERNEL).mkdir()
    specification = {
        "argv": [
            sys.executable,
            "-m",
            "ipykernel_launcher",
            "-f",
            "{connection_file}",
            _NO_HISTORY,
        ],
        "display_name": "Python",
        "language": "python",
        "env": {"IPYTHONDIR": os.fspath(scratch / "ipython")},
    }
    (scratch / _KERNEL / "kernel.json").write_text(json.dumps(specification), encoding="utf-8")

    return KernelManager(
        kernel_name=_KERNEL,
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[os.fspath(scratch)]),
        client_class="jupyter_client.asynchronous.AsyncKernelClient",
        connection_file=os.fspath(scratch / "connection.json"),
        transport="ipc",
        ip=os.fspath(scratch / "ipc"),
    )
