"""The `rooftile` command. Each command imports what it needs, so that all start quickly."""

import io
import sys

import typer

from rooftile.cli import (
    bench,
    check,
    compare,
    compiling,
    doctor,
    init,
    judge,
    listing,
    new,
    plot,
    profile,
    record,
    run,
    tune,
)
from rooftile.collector import collect_rarely
from rooftile.errors import RooftileError
from rooftile.workflow import steps

app = typer.Typer(
    help="Build, validate and time tensor-core kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings=run.PASS_ARGUMENTS_ON)(run.run)
app.command()(doctor.doctor)
app.command("list")(listing.list_kernels)
app.command("compile")(compiling.compile_variants)
for command in (
    init.init,
    new.new,
    check.check,
    bench.bench,
    judge.judge,
    tune.tune,
    profile.profile,
    compare.compare,
    plot.plot,
    record.record,
):
    app.command()(command)
app.add_typer(steps.app, name="step", hidden=True)


def main() -> None:
    collect_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A user's name for a kernel may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rooftile")
    except RooftileError as error:
        print(f"rooftile: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"rooftile: {error}", file=sys.stderr)
        sys.exit(1)
