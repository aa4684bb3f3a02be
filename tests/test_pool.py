"""How cases are shared among workers. A pool's workers here are objects, with no process."""

import os
import threading
from functools import partial

import pytest
from turn_tasks import meet_and_then_note

from rooftile.errors import RooftileError
from rooftile.measure.schedule import schedule
from rooftile.measure.workers.pool import WorkerPool
from rooftile.measure.workers.process import Failure, _explain
from rooftile.measure.workers.turns import in_turns
from rooftile.spec import Problem, Tensor

GIB = 1 << 30


class Worker:
    def __init__(self, *, twins_open=True, opens=True):
        self.is_running = True
        self.greeting = None
        self.twins = []
        self.holds_memory = False
        self._twins_open = twins_open
        self._opens = opens

    def twin(self):
        self.twins.append(Worker(opens=self._twins_open))
        return self.twins[-1]

    def ask(self, request):
        self.is_running = self._opens
        self.holds_memory = False
        if not self._opens:
            raise RooftileError("cannot open the GPU: it is in exclusive mode")

    def stop(self):
        self.is_running = False


def shared(lead, gpu_bytes=80 * GIB, then=lambda *_: None):
    """Which worker finished each of ten cases, in order. The last two are large."""
    pool = WorkerPool(lead)
    done = []

    def probe(worker, number):
        then(pool, worker, number)
        done.append((number, worker))
        worker.holds_memory = True

    pool.grow(3)
    try:
        pool.share(gpu_bytes, range(8), (8, 9), probe)
    finally:
        pool.stop()
    assert sorted(number for number, _ in done) == list(range(10))
    return dict(done)


def test_three_probe_at_once_and_the_lead_takes_the_large_cases():
    together = threading.Barrier(3, timeout=60)
    waited = set()

    def meet(pool, worker, number):
        if worker not in waited:
            waited.add(worker)
            together.wait()

    lead = Worker()
    done = shared(lead, then=meet)
    assert len(set(done.values())) == 3
    assert done[8] is done[9] is lead
    assert not any(worker.is_running for worker in (lead, *lead.twins))


def test_a_case_is_probed_by_the_worker_that_tuned_it_unless_that_has_stopped():
    lead = Worker()
    pool = WorkerPool(lead)
    pool.grow(3)
    first, second = lead.twins
    second._opens = False
    done = {}
    owners = {1: first, 2: second, 5: first, 6: lead}
    pool.share(80 * GIB, range(8), (), lambda worker, n: done.update({n: worker}), owners)
    pool.stop()
    assert sorted(done) == list(range(8))
    assert {number: done[number] for number in owners} == owners | {2: lead}


@pytest.mark.parametrize(("twins_open", "gpu_gib"), [(False, 80), (True, 16)])
def test_the_lead_works_alone_on_an_exclusive_or_a_small_gpu(twins_open, gpu_gib):
    lead = Worker(twins_open=twins_open)
    assert set(shared(lead, gpu_gib * GIB).values()) == {lead}


def test_a_case_that_was_crowded_out_is_probed_again_alone():
    def no_room(pool, worker, number):
        if number == 2:
            pool.check_room(Failure("toy/auto", "unsupported", "does not fit in memory: 3 GB"))

    lead = Worker()
    done = shared(lead, then=no_room)
    assert list(done.items())[-1] == (2, lead)
    assert not any(worker.holds_memory for worker in (lead, *lead.twins))


@pytest.mark.parametrize(("text", "traced"), [("CUDA out of memory", False), ("no such key", True)])
def test_only_an_unexpected_error_prints_its_traceback(capsys, text, traced):
    assert text in _explain(RuntimeError(text), "toy/auto").reason
    assert ("RuntimeError" in capsys.readouterr().err) == traced


def test_a_crash_is_not_taken_for_lack_of_room():
    tries = []

    def crash(pool, worker, number):
        tries.append(number)
        worker.stop()
        pool.check_room(Failure("toy/auto", "crashed", "illegal address"))

    shared(Worker(), then=crash)
    assert sorted(tries) == list(range(10))


def test_workers_that_find_the_gpu_full_leave_their_cases_for_later():
    def fill(pool, worker, number):
        worker._opens = False
        worker.is_running = False
        pool.check_room(Failure("toy/auto", "crashed", "out of memory"))

    lead = Worker()
    assert set(shared(lead, then=fill).values()) == {lead}


def test_a_reason_quotes_none_of_the_source_in_a_compilers_error():
    error = RuntimeError("1 error in the compilation\n    float secret = 1\n        ^")
    reason = _explain(error, "toy/auto").reason
    assert reason == "error while running: RuntimeError: 1 error in the compilation"
    assert _explain(RuntimeError("it failed\nCUDA out of memory"), "toy/auto").lacked_memory


def test_an_experiments_tasks_prepare_together_and_then_run_in_order(tmp_path):
    tasks = [partial(meet_and_then_note, tmp_path, name) for name in "ab"]
    (first, first_saw), (second, second_saw) = in_turns(tasks)
    assert len({first, second, os.getpid()}) == 3
    assert (first_saw, second_saw) == (["a ran"], ["a ran", "b ran"])
    with pytest.raises(RuntimeError, match="KeyError: 'no such model'"):
        list(in_turns([partial(meet_and_then_note, tmp_path, "c", fails=True)]))


class Sized(Problem):
    def tensors(self, case):
        return {"out": Tensor("u8", (case["n"],), strides=(case.get("stride", 1),))}

    inputs = answer = ops = cold_cases = probe_cases = None


def test_long_compilations_start_first_and_big_cases_fall_in_size():
    problem = Sized("sized", "u8", "scalar")
    small = [{"n": n} for n in (1, 2, 3, 4)]
    large = [{"n": 4 * GIB}, {"n": 5 * GIB}]
    far = [{"n": 3, "stride": GIB}, {"n": 4, "stride": GIB}]
    order = schedule([(problem, case) for case in small + large + far], compiling={1, 3, 4})
    assert order == ([3, 1, 0, 2], [5, 4], [7, 6])
