"""Installs rooftile away from any checkout. Its dependencies are this environment's."""

import subprocess
import sys
import sysconfig
import venv

from conftest import succeeded

PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


def run(*command, cwd=None, env=None):
    return subprocess.run(
        command,
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )


def wheel_of(source, folder):
    succeeded(run(sys.executable, *PIP, "wheel", *OFFLINE, "-w", folder, source))
    (wheel,) = folder.glob("*.whl")
    return wheel


def install_into(prefix, what):
    venv.create(prefix)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    succeeded(run(prefix / "bin/python", *PIP, "install", "--ignore-installed", *OFFLINE, what))
