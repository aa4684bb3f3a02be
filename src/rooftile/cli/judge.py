"""`rooftile judge`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rooftile.analysis.documents.terminal import print_table
from rooftile.cli.scripting import Json, answering
from rooftile.errors import RooftileError, VerdictError
from rooftile.runs.store import Row

if TYPE_CHECKING:
    import pandas as pd


def judge(
    tasks: Annotated[Path, typer.Argument(help="A task or a definition, or a folder of them.")],
    solutions: Annotated[
        Path | None,
        typer.Argument(
            help="A solution or a folder of them. With none, the references are judged."
        ),
    ] = None,
    run: Annotated[str, typer.Option(help="The run to store it in, or to resume.")] = "judge",
    name: Annotated[str | None, typer.Option(help="Tells corpora in one run apart.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Only the names that match this glob; may be repeated.")
    ] = None,
    again: Annotated[
        list[str] | None, typer.Option(help="Judge again the rows with this verdict, or this glob.")
    ] = None,
    claims: Annotated[
        Path | None, typer.Option(help="A CSV with the columns solution and claimed_speedup.")
    ] = None,
    corpus: Annotated[
        str | None, typer.Option(help="Where the solutions came from, with its commit.")
    ] = None,
    eval_mode: Annotated[
        bool, typer.Option("--eval", help="Put the models in eval mode. KernelBench does not.")
    ] = False,
    compiles: Annotated[
        bool, typer.Option("--compile/--no-compile", help="Check and time torch.compile too.")
    ] = True,
    timed: Annotated[bool, typer.Option("--time/--no-time", help="Time what passes.")] = True,
    gpu: Annotated[str | None, typer.Option(help="The GPU's label, if there are several.")] = None,
    cpu: Annotated[
        bool,
        typer.Option("--cpu", help="Judge plain PyTorch without a GPU. It cannot be recorded."),
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Solutions at a time. The default is one a core.")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds for each solution.")] = 600,
    deadline: Annotated[
        float | None,
        typer.Option(help="Begin no solution after this many seconds. The same command resumes."),
    ] = None,
    memory: Annotated[
        float | None, typer.Option(help="GiB of host memory for each. The default is half of all.")
    ] = None,
    seed: int = 42,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 unless every verdict is `right`.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Give other people's kernels a verdict and a fair time.

    It takes the files of KernelBench, SOL-ExecBench and FlashInfer-Bench. It runs their code, and is
    no sandbox. If it is interrupted, the same command resumes.
    """
    from rooftile.judging import session

    with answering(as_json, bad_usage=2) as answers:
        if cpu and gpu:
            raise RooftileError("choose one of --cpu and --gpu")
        table = session.judge(
            tasks,
            solutions,
            run=run,
            name=name,
            only=only or (),
            again=again or (),
            claims=claims,
            corpus=corpus,
            eval_mode=eval_mode,
            compile=compiles,
            timed=timed,
            gpu="cpu" if cpu else gpu,
            jobs=jobs,
            timeout_seconds=timeout,
            deadline_seconds=deadline,
            memory_gib=memory,
            seed=seed,
            say=lambda line: print(_printable(line), file=sys.stderr, flush=True),
        )
        answers.extend(json.loads(table.to_json(orient="records", double_precision=15)))
        _report(table, answers)
        others = int((table["verdict"] != "right").sum())
        if strict and others:
            raise VerdictError(f"{others} of {len(table)} are not right")
        if strict and table.attrs["left"]:
            raise VerdictError(f"the deadline left {table.attrs['left']} with no verdict")


def _printable(text: object) -> str:
    """A solution's message must not move the terminal's cursor."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(text))


def _figure(value: float | None, scale: float = 1, form: str = ".2f") -> str | None:
    return None if value is None else format(value * scale, form)


def _print_measured(lines: list[Row]) -> None:
    """A column in which nothing was measured is left out."""
    if lines:
        header = [name for name in lines[0] if any(line[name] is not None for line in lines)]
        cells = [["-" if line[n] is None else str(line[n]) for n in header] for line in lines]
        print_table(header, cells)


def _report(table: "pd.DataFrame", rows: list[Row]) -> None:
    from rooftile.analysis.tables import verdicts

    folder = table.attrs["folder"]
    has_solutions = any(row["solution"] for row in rows)
    # A reference has no time as a solution, so its row gives the baselines'.
    references = [] if has_solutions else ["eager", "graph", "compiled"]
    _print_measured(
        [
            {
                "solution" if has_solutions else "task": _printable(row["solution"] or row["task"]),
                "verdict": row["verdict"],
                "precision": row["precision"],
                "usual check": row["usual_check"],
                "us": _figure(row["seconds"], 1e6, ".1f"),
                "speedup": _figure(row["speedup"]),
                "over": row["baseline"],
                "us with host": _figure(row["seconds_with_host"], 1e6, ".1f"),
                "speedup with host": _figure(row["speedup_with_host"]),
                **{
                    f"us {form}": _figure(row[f"{form}_seconds"], 1e6, ".1f") for form in references
                },
            }
            for row in rows
        ]
    )
    for row in rows:
        remarks = [row["reason"], row["note"]]
        if row["script"]:
            outcome = "shows it" if row["confirmed"] else "did NOT show it again"
            remarks.append(f"python {folder / row['script']} {outcome}")
        if any(remarks):
            print(f"\n{_printable(row['solution'] or row['task'])}: {row['verdict']}")
            print("\n".join(f"  {_printable(remark)}" for remark in remarks if remark))

    print()
    header = ["verdict", "count", "pass the usual check", "pass it at 1e-2"]
    _print_measured(
        [dict(zip(header, row.values(), strict=True)) for row in verdicts.counts(table)]
    )
    if lines := verdicts.speedups(table):
        print()
        print_table(
            ["speedup over", *list(lines[0])[1:-1], "geometric mean of the right"],
            [[line.pop("against"), *(f"{x:.2f}" for x in line.values())] for line in lines],
        )
    if table.attrs["gpu"] == "cpu":
        print("\nThis ran on the CPU, so its times say nothing of a GPU.")
    print(
        f"\nThe rows are in {folder / 'verdicts.csv'}, and the stored run is {table.attrs['run']}."
    )
