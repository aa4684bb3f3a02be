"""A real one-node Slurm with two dummy GPUs, in a network namespace that has only loopback."""

import os
import shutil
import socket
import stat
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "ip", "unshare", "nsenter")
SEARCHED = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
MinJobAge=3600
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=200000 Features=sxm Gres=gpu:h100:1,gpu:a100:1
PartitionName=cpu Nodes=ALL Default=YES State=UP
PartitionName=gpu Nodes=ALL State=UP
"""


def why_not():
    if os.geteuid():
        return "starting Slurm needs root"
    lacking = [name for name in PROGRAMS if not shutil.which(name, path=SEARCHED)]
    if lacking:
        return f"{', '.join(lacking)} is not installed"
    if subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        return "a network namespace cannot be made here"
    return None


class Cluster:
    def __init__(self, home, namespace):
        self.enter = ["nsenter", f"--net=/proc/{namespace}/ns/net"]
        path = f"{home}/bin{os.pathsep}{SEARCHED}"
        self.env = {**os.environ, "PATH": path, "SLURM_CONF": f"{home}/slurm.conf"}

    def start(self, *command, **options):
        return subprocess.Popen([*self.enter, *map(str, command)], env=self.env, **options)

    def run(self, *command, env=(), cwd=None, seconds=30):
        return subprocess.run(
            [*self.enter, "timeout", "-s", "KILL", str(seconds), *map(str, command)],
            env={**self.env, **dict(env)},
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    @contextmanager
    def watching_devices(self):
        """The GPU that each job holds, by id. Slurm forgets that when the job ends."""
        held = {}
        done = threading.Event()

        def watch():
            while not done.wait(0.2):
                held.update({job["JobId"]: job["GRES"] for job in self.jobs() if job.get("GRES")})

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            yield held
        finally:
            done.set()
            thread.join()

    def jobs(self):
        """The controller's own record of every job, as its `Key=value` fields."""
        lines = self.run("scontrol", "--oneliner", "--details", "show", "jobs").stdout.splitlines()
        records = (dict(f.split("=", 1) for f in line.split() if "=" in f) for line in lines)
        return [record for record in records if record]


def _wait_until(condition, log):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, log.read_text()
        time.sleep(0.2)


def _write_files(home):
    for name in ("state", "spool", "bin"):
        (home / name).mkdir()
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "munge.key").chmod(0o600)
    host = socket.gethostname().split(".")[0]
    (home / "slurm.conf").write_text(CONFIG.format(host=host, home=home))
    for index, model in enumerate(("h100", "a100")):
        os.mknod(home / f"gpu{index}", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        with (home / "gres.conf").open("a") as file:
            file.write(f"Name=gpu Type={model} File={home}/gpu{index}\n")
    # Snakemake's executor removes SLURM_CONF before it calls srun inside a job.
    srun = shutil.which("srun", path=SEARCHED)
    (home / "bin/srun").write_text(f'#!/bin/sh\nSLURM_CONF={home}/slurm.conf exec {srun} "$@"\n')
    (home / "bin/srun").chmod(0o755)


def _stop_all_in(namespace):
    """Slurm's step daemons leave their parents, but not the namespace."""
    inside = Path(f"/proc/{namespace.pid}/ns/net").readlink()
    assert inside != Path("/proc/self/ns/net").readlink()
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if Path(f"/proc/{process.pid}/ns/net").readlink() == inside:
                process.kill()
    namespace.wait()


@contextmanager
def running_cluster():
    with ExitStack() as stack:
        # A short path, because it holds sockets.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp")))
        home.chmod(0o755)
        _write_files(home)
        holder = ["unshare", "--net", "sh", "-c", "echo ready; exec sleep 1200"]
        namespace = stack.enter_context(subprocess.Popen(holder, stdout=subprocess.PIPE))
        namespace.stdout.readline()
        stack.callback(_stop_all_in, namespace)
        cluster = Cluster(home, namespace.pid)
        log = home / "daemons.log"
        cluster.run("ip", "link", "set", "lo", "up")
        # With no address but 127.0.0.1, getaddrinfo takes IPv4 to be unconfigured.
        cluster.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        output = {"stdout": stack.enter_context(log.open("w")), "stderr": subprocess.STDOUT}
        files = (f"--{kind}-file={home}/munge.{kind}" for kind in ("key", "pid", "seed"))
        cluster.start("munged", "-Ff", f"--socket={home}/munge.socket", *files, **output)
        _wait_until((home / "munge.socket").exists, log)
        cluster.start("slurmctld", "-D", **output)
        cluster.start("slurmd", "-D", **output)
        _wait_until(lambda: "idle" in cluster.run("sinfo", "-h", "-o", "%T").stdout.split(), log)
        yield cluster
