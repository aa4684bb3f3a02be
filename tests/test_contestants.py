"""What a contestant may leave for after its call."""

from collections import UserDict
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from rooftile.measure.contestants import Contestant
from rooftile.spec import Returned


@pytest.mark.parametrize(("role", "reads"), [("ours", ["out"]), ("baseline", [])])
def test_only_a_baseline_makes_its_outputs_after_its_time(role, reads):
    read = []

    class Lazy(UserDict):
        def __getitem__(self, name):
            read.append(name)

    entrant = SimpleNamespace(id="lazy", kernel=SimpleNamespace(role=role, library=True))
    checker = SimpleNamespace(operands_for=lambda draw: {})
    returned = Returned(Lazy(out=None))
    contestant = Contestant(entrant, "", lambda _: lambda: returned, checker, nullcontext)
    contestant.call(SimpleNamespace(scalars={}), 0)()
    assert read == reads
