"""The judge's parts that need no process of their own, its limits, and its command."""

import json
from contextlib import chdir
from pathlib import Path

import pytest
from judged import DEFINITION, lay_out, packaged, solution, task, workload, write_json
from typer.testing import CliRunner

from rooftile import cli
from rooftile.analysis.tables.verdicts import verdict_table
from rooftile.errors import RooftileError
from rooftile.judging.corpus import find_pairs, read_claims
from rooftile.runs import store

RELU = task("x.relu()")


@pytest.mark.parametrize(
    "name",
    [
        "level2/1_Relu",
        "level2/1_Relu_v2",
        "level2/1_Relu/mine",
        "level_2_problem_1_sample_0_kernel",
    ],
)
def test_a_solution_finds_its_task_by_name(tmp_path, name):
    tasks = dict.fromkeys(["level1/1_Relu", "level2/1_Relu", "level2/10_Relu"], RELU)
    (pair,) = find_pairs(*lay_out(tmp_path, tasks, {name: solution("x"), "helpers": "pass"}))
    assert (pair.task.name, pair.name) == ("level2/1_Relu", name)


def test_tasks_with_no_solutions_are_their_own(tmp_path):
    tasks, _ = lay_out(tmp_path, {"10_b": RELU, "2_a": RELU}, {})
    assert [(pair.name, pair.solution) for pair in find_pairs(tasks, None)] == [
        ("2_a", None),
        ("10_b", None),
    ]


def test_a_mark_and_other_line_ends_change_no_hash(tmp_path):
    tasks, _ = lay_out(tmp_path, {"a": RELU}, {})
    (tasks / "b.py").write_bytes(b"\xef\xbb\xbf" + RELU.replace("\n", "\r\n").encode())
    assert len({pair.task.hash for pair in find_pairs(tasks, None)}) == 1


@pytest.mark.parametrize(
    ("solutions", "words"),
    [
        ({"rleu": solution("x")}, "has no task; did you mean relu"),
        ({"notes": "pass"}, "holds no solution"),
        ({}, "does not exist"),
    ],
)
def test_a_folder_that_cannot_be_paired_is_refused(tmp_path, solutions, words):
    with pytest.raises(RooftileError, match=words):
        find_pairs(*lay_out(tmp_path, {"relu": RELU, "gemm": RELU}, solutions))


@pytest.mark.parametrize(
    ("name", "document", "words"),
    [
        ("workload.jsonl", {"axes": {}}, "lack the field or axis 'tokens'"),
        ("mine.json", packaged({"../k.py": ""}, "../k.py::run"), "outside the solution's folder"),
        ("mine.json", packaged({"k.py": ""}, "other.py::run"), "entry point"),
        (
            "mine.json",
            packaged({"k.py": ""}, "k.py::run", "scaled_nrom"),
            "did you mean scaled_norm",
        ),
        ("definition.json", DEFINITION | {"axes": []}, "do not follow the format"),
    ],
)
def test_a_damaged_definition_is_named(tmp_path, name, document, words):
    write_json(tmp_path / "definition.json", DEFINITION)
    write_json(tmp_path / "workload.jsonl", workload(3))
    write_json(tmp_path / name, document)
    with pytest.raises(RooftileError, match=words):
        find_pairs(tmp_path, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name,speedup\na,1", "needs the columns"),
        ("solution,claimed_speedup\na,fast", "line 2: 'fast' is not a speedup"),
        ("solution,claimed_speedup\nb,2", "names none of the solutions"),
    ],
)
def test_bad_claims_are_refused(tmp_path, text, words):
    (tmp_path / "claims.csv").write_text(text)
    with pytest.raises(RooftileError, match=words):
        read_claims(tmp_path / "claims.csv", ["a"])


@pytest.mark.parametrize(
    ("verdict", "changes", "words"),
    [
        ("crashed", {}, None),
        ("wrong", {}, "no script confirms it"),
        ("not_judged", {}, "mine was not judged"),
        ("right", {"corpus": None}, "--corpus"),
        ("right", {"complete": False}, "--only"),
    ],
)
def test_others_failures_may_be_recorded_and_the_judges_may_not(tmp_path, verdict, changes, words):
    info = store.read_run(Path(__file__).parent / "released/run_b2e1d44/h100_sxm/memory").info
    info |= {"family": "judge", "corpus": "a/b at 123", "complete": True} | changes
    store.write_run(tmp_path, info, {"verdicts": [{"solution": "mine", "verdict": verdict}]})
    why = store.why_not_recordable(store.read_run(tmp_path))
    assert words in why if words else why is None


@pytest.mark.parametrize(
    ("name", "tolerance", "errors", "passes"),
    [
        ("workload.jsonl", {}, [0.015] * 199 + [5], True),
        ("workload.jsonl", {}, [0] * 197 + [5] * 3, False),
        ("workload.jsonl", {"max_error_cap": 4}, [0] * 199 + [5], False),
        ("definition.jsonl", {}, [0.009] * 200, True),
        ("definition.jsonl", {}, [0] * 199 + [0.015], False),
    ],
)
def test_the_usual_check_is_the_formats_own(tmp_path, name, tolerance, errors, passes):
    torch = pytest.importorskip("torch")
    from rooftile.judging.tensors import all_close

    write_json(tmp_path / "definition.json", DEFINITION)
    write_json(tmp_path / name, workload(3) | {"tolerance": tolerance})
    (pair,) = find_pairs(tmp_path, None)
    assert all_close(1 + torch.tensor(errors), torch.ones(200), pair.task.usual) == passes


def reference_of(source, **options):
    pytest.importorskip("torch")
    from rooftile.judging.reference import Reference

    return Reference(source, "cpu", seed=0, eval_mode=False, **options)


@pytest.mark.parametrize(
    ("forward", "inputs", "count"),
    [
        ("x.softmax(1)", "torch.rand(rows, n)", 5),
        ("x @ y", "torch.rand(rows, rows), torch.rand(rows, rows)", 5),
        ("x.softmax(0)", "torch.rand(rows, n)", 1),
        ("x.cumsum(0)", "torch.rand(rows, n)", 1),
    ],
)
def test_a_large_answer_is_made_in_pieces_where_rows_are_independent(forward, inputs, count):
    reference = reference_of(task(forward, inputs=inputs, rows=9), largest_bytes=2 << 30)
    from rooftile.judging.answer import Answer
    from rooftile.judging.trials import OWN

    drawn = reference.draw(1)
    assert len(reference.pieces(drawn)) == count
    (got,) = reference.native(drawn)
    assert Answer(reference, drawn, OWN).grade([got]).passed
    got[8, 3] += 0.01
    grade = Answer(reference, drawn, OWN).grade([got])
    assert (grade.passed, grade.worst.index) == (False, 8 * got.shape[1] + 3)


def test_a_footprint_has_the_scores_that_attention_keeps_inside():
    pytest.importorskip("torch")
    from rooftile.judging.shapes import footprint

    attention = "self.attend = nn.MultiheadAttention(n, 4)"
    source = task("self.attend(x, x, x)[0]", attention, "torch.rand(rows, 3, n)", rows=1000)
    assert footprint(source).largest_bytes == 3 * 4 * 1000 * 1000 * 4


def test_a_shape_that_does_not_fit_leaves_the_verdict(tmp_path):
    pytest.importorskip("torch")
    too_large = (
        "if n > 4096 and not x.is_meta:\n    raise torch.OutOfMemoryError('out of memory')\nx + 1"
    )
    lay_out(tmp_path, {"a": task(too_large)}, {})
    command = ["judge", "tasks", "--cpu", "--no-compile", "--no-time"]
    with chdir(tmp_path):
        printed = CliRunner().invoke(cli.app, command).stdout
    assert "a: right\n  the GPU's memory ran out before every further shape" in printed
    # With references alone, none of these is measured.
    assert not any(words in printed for words in ("usual check", "1e-2", "speedup"))


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("also differs_on_extremes, on huge", "it also differs on inputs of size 2^20"),
        ("also inexact, on shape 3x5 5", "it is also inexact at the shape 3x5 5"),
        (
            "declines 3x1 3x1; 8200x1 scalar; it waits",
            "it declines inputs of shape (3x1, 3x1), (8200x1, scalar); it waits",
        ),
        (
            "since the reference fails there: compile, signed",
            "since the reference fails there: torch.compile, normal inputs",
        ),
    ],
)
def test_a_stored_note_is_shown_in_words(stored, shown):
    assert verdict_table([{"note": stored}])["note"][0] == shown


def test_an_index_may_point_to_either_of_a_tie_and_nowhere_else():
    reference = reference_of(task("x.argmax(1)"))
    from rooftile.judging.answer import Answer
    from rooftile.judging.trials import OWN

    (x,) = reference.draw(1)
    x[0, [5, 9]] = 1.5
    (got,) = reference.native([x])
    got[0] = 9
    assert Answer(reference, [x], OWN).grade([got]).passed
    got[1] += 1
    assert not Answer(reference, [x], OWN).grade([got]).passed


def test_the_command_holds_solutions_to_their_limits_and_keeps_names_as_text(once):
    pytest.importorskip("torch")
    solutions = {
        "=hangs": solution("time.sleep(1000)", top="import time"),
        "hoards": solution("kept = b'1' * (3 << 29)\ntime.sleep(30)", top="import time"),
    }

    def make(root):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(root)
            patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
            paths = map(str, lay_out(root, {"relu": RELU}, solutions))
            command = ["judge", *paths, "--cpu", "--no-compile", "--json", "--strict"]
            # One limit at a time, since a busy machine is slow to hand out memory.
            CliRunner().invoke(cli.app, [*command, "--only=hoards", "--memory=1.4"])
            result = CliRunner().invoke(cli.app, [*command, "--timeout=4"])
        assert "2 of 2 are not right" in str(result.exception)
        (root / "printed.json").write_text(result.stdout)

    root = once("limits", make)
    hangs, hoards = json.loads((root / "printed.json").read_text())
    assert (hangs["verdict"], hoards["verdict"]) == ("timeout", "crashed")
    assert "1.4 GiB" in hoards["reason"]
    assert ",'=hangs," in (root / "results/judge/judge/cpu/judge/verdicts.csv").read_text()
