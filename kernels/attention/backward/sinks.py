"""The launch of sinks.cu, which follows either backward kernel."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from rooftile.spec import Function, Launch, Pointer, Struct

from ..forms import Form
from ..work import Work

THREADS = 1024


@cache
def sinks_function(form: Form) -> Function:
    source = Path(__file__).with_suffix(".cu")
    return form.even.headless.function(
        "attention_sinks_gradient", source, "MUFU.EX2", THREADS=THREADS
    )


def sinks_gradient(work: Work, row_terms: Pointer, sequences: Struct) -> Iterator[Launch]:
    """Nothing, unless the problem has sinks."""
    if not work.problem.has_sinks:
        return
    params = Struct(
        dsinks=Pointer("dsinks"),
        row_terms=row_terms,
        sequences=sequences,
        attention=work.attention(out="o"),
    )
    yield Launch(
        sinks_function(work.form),
        grid=(work.case["heads"],),
        block=(THREADS,),
        arguments=(params,),
        dependent=True,
    )
