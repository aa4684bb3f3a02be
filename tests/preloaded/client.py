"""Has the server run `python -m MODULE ...` with this process's streams, and ends as that did."""

import marshal
import os
import signal
import socket
import sys

SERVED = ("snakemake", "rooftile", "ipykernel_launcher")


def run_in_a_fork(address, arguments):
    """The exit code, or minus the signal that ended it."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"\0"], [0, 1, 2])
        request = (arguments, os.getcwd(), dict(os.environ))  # noqa: PTH109  (pathlib is slow to import)
        connection.sendall(marshal.dumps(request))
        return int(connection.recv(16))


def main(address, *arguments):
    if len(arguments) < 2 or arguments[0] != "-m" or arguments[1] not in SERVED:
        os.execv(sys.executable, [sys.executable, *arguments])
    # Jupyter interrupts a kernel before it kills it, and that should print no traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    code = run_in_a_fork(address, arguments[1:])
    if code < 0:
        signal.raise_signal(-code)
    sys.exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
