"""What a loaded kernel keeps between calls, and how it behaves among threads, with no GPU."""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import numpy_caller
import pytest
import standin
from conftest import TESTS

import rooftile
from rooftile.files import write_whole
from rooftile.runtime import loaded
from rooftile.spec import Tensor

# The toy's kernel, with a workspace between two launches of it.
WITH_A_WORKSPACE = """
Twice.fit = lambda self, arrays: ({"n": arrays["x"].size}, arrays["x"].shape)
PLANNED = []

def staged(case, hardware):
    PLANNED.append(case["n"])
    def launch(source, destination):
        arguments = (spec.Pointer(source), spec.Pointer(destination), spec.Value("s32", case["n"]))
        return spec.Launch(FUNCTION, (1,), (128,), arguments)
    launches = (launch("x", spec.WORKSPACE), launch(spec.WORKSPACE, "out"))
    return spec.Plan(launches, workspace_bytes=4 * case["n"] + 8, zeroed_bytes=4)

KERNELS = [spec.Kernel("auto", TWICE, (FUNCTION,), staged)]
"""


@pytest.fixture
def twice(toolchain, tmp_path, monkeypatch, request):
    """A loaded kernel that doubles twice, its caller, and the sizes that it has planned."""
    for name, value in request.getfixturevalue("standin").items():
        monkeypatch.setenv(name, value)
    family = shutil.copytree(TESTS / "families/toy", tmp_path / "staged") / "family.py"
    family.write_text(family.read_text() + WITH_A_WORKSPACE)
    monkeypatch.setattr(loaded, "MOST_SHAPES", 8)
    monkeypatch.setattr(loaded, "MOST_ADDRESS_SETS", 8)
    function, caller = numpy_caller.load("staged/auto", family.parent)

    def double(source, destination, count):
        tensor = Tensor("f32", (int(count),))
        x = numpy_caller.view(source, tensor)
        out = numpy_caller.view(destination, tensor)
        scratch = caller.lent.get(destination)
        if scratch is not None:
            assert list(scratch[:5]) == [0, 0, 0, 0, 0xEE]
        out[...] = 2 * x

    monkeypatch.setitem(standin.EMULATIONS, "twice", double)
    return function, caller, sys.modules["rooftile_kernels.staged.family"].PLANNED


def test_scratch_is_the_callers_and_goes_back_after_each_call(twice):
    function, caller, planned = twice
    for value in range(3):
        assert function(np.full(5, value, "f4")).tolist() == [4 * value] * 5
        assert not caller.lent
    assert planned == [5]


def prepared_calls():
    gc.collect()
    return sum(type(each).__name__ == "_Prepared" for each in gc.get_objects())


def test_what_is_remembered_is_bounded_and_the_most_recent_stays(twice):
    function, _, planned = twice
    before = prepared_calls()
    for count in range(2, 100):
        function(np.ones(count, "f4"))
        function(np.ones(1, "f4"))
    assert planned.count(1) == 1
    assert 0 < prepared_calls() - before <= loaded.MOST_SHAPES + loaded.MOST_ADDRESS_SETS


def test_known_shapes_at_new_addresses_are_still_checked_for_overlap(twice):
    function, _, _ = twice
    x = np.ones(16, "f4")
    function(x[:8], out=x[8:])
    with pytest.raises(ValueError, match="out shares memory with x"):
        function(x[:8], out=x[4:12])


def test_threads_share_no_workspace_while_the_caches_overflow(twice):
    function, _, _ = twice
    start = threading.Barrier(6)

    def work(value):
        start.wait()
        return all((function(np.full(n, value, "f4")) == 4 * value).all() for n in range(1, 200))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            assert all(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("is_whole_folder", [False, True])
def test_it_outlives_a_cleaning_of_the_temporary_folder(
    request, tmp_path, monkeypatch, is_whole_folder
):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    function = request.getfixturevalue("twice")[0]
    cubins = []
    launcher = standin.StandIn.launcher

    def reading_launcher(self, cubin, launch):
        cubins.append(cubin.read_bytes())
        return launcher(self, cubin, launch)

    monkeypatch.setattr(standin.StandIn, "launcher", reading_launcher)
    for count in (1, 2, 3):
        assert function(np.ones(count, "f4")).tolist() == [4] * count
        for path in [temporary] if is_whole_folder else temporary.iterdir():
            shutil.rmtree(path)
    assert len(set(cubins)) == 1


# Builds what the toy's kernel needs, and asks for its cubin before and after a child has exited.
FORKING = """
import os, sys
import numpy_caller
function, _ = numpy_caller.load("toy/auto", sys.argv[1])
functions = function._entrant.kernel.functions
manifest = function._code.runtime(functions, 0).manifest
if os.fork() == 0:
    sys.exit()
os.wait()
print(manifest.module(functions[0]).cubin(manifest.folder))
"""


def run_forking(standin_variables, prefix=(), **variables):
    """The cubin's path."""
    search_path = os.pathsep.join([str(TESTS), *sys.path])
    done = subprocess.run(
        [*prefix, sys.executable, "-c", FORKING, TESTS / "families/toy"],
        env={**os.environ, **standin_variables, "PYTHONPATH": search_path, **variables},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_only_the_process_that_built_removes_the_files(toolchain, request, tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    cubin = run_forking(request.getfixturevalue("standin"), TMPDIR=str(temporary))
    assert cubin.startswith(str(temporary))
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("mode", [0o000, 0o500], ids=oct)
def test_a_cache_that_cannot_be_used_is_done_without(toolchain, request, tmp_path, mode):
    cache = tmp_path / "closed"
    cache.mkdir(mode)
    # Root may enter any folder, until it gives up the right to.
    as_a_user = ("setpriv", "--bounding-set=-dac_override,-dac_read_search")
    prefix = as_a_user if os.geteuid() == 0 else ()
    cubin = run_forking(request.getfixturevalue("standin"), prefix, XDG_CACHE_HOME=str(cache))
    cache.chmod(0o700)
    assert cubin.endswith(".cubin")
    assert not list(cache.iterdir())


def test_threads_may_load_families_of_one_name_at_once(request, tmp_path, monkeypatch):
    for name, value in request.getfixturevalue("standin").items():
        monkeypatch.setenv(name, value)
    folders = [tmp_path / str(number) / "twin" for number in range(4)]
    for folder in folders:
        family = shutil.copytree(TESTS / "families/toy", folder) / "family.py"
        family.write_text(family.read_text() + "\nimport time\ntime.sleep(0.1)\n")

    def folder_of_source(folder):
        function = rooftile.load("twin/auto", kernel_paths=folder)
        return function._entrant.kernel.functions[0].source.path.parent

    # The stand-in has no CuPy, which `Loaded` would import.
    monkeypatch.setattr(loaded, "Loaded", partial(loaded.Loaded, caller_of=list))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(folder_of_source, folders)) == folders


def test_threads_may_write_one_file(tmp_path):
    contents = [bytes([number]) * 10_000 for number in range(80)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_whole(tmp_path / "file", content), contents))
    (path,) = tmp_path.iterdir()
    assert path.read_bytes() in contents
