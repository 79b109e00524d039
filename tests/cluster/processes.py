"""Real schedulers, workers and servers for the tests, all on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

DEPLOYMENTS = Path(__file__).parents[2] / "deployments"
SERVICES = Path(os.environ.get("DLONG_SERVICES", "~/.cache/dlong-services")).expanduser()
PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def environment(**changes):
    """Put this interpreter's `dask` and `dlong` first on the PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path} | {name: str(value) for name, value in changes.items()}


@contextmanager
def running(*command, env=None, **keywords):
    """Run a command in a process group of its own, and kill the group afterwards."""
    words = [str(word) for word in command]
    with subprocess.Popen(
        words, env=env or environment(), start_new_session=True, **keywords
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def in_background(function, *arguments, **keywords):
    """Yield a future. The thread is a daemon, so that a failed test cannot hang the rest."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        yield future
    except AssertionError:
        if future.done():
            future.result()
        raise


def until(condition, seconds=180):
    """Wait for a true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(pid):
    """Return the addresses on which a process and its descendants listen."""
    addresses = set()
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                sockets = process.net_connections("tcp")
                addresses |= {one.laddr for one in sockets if one.status == psutil.CONN_LISTEN}
    return addresses


def listening_until_exit(process):
    addresses = set()
    until(lambda: addresses.update(listening(process.pid)) or process.poll() is not None, 600)
    return addresses


@contextmanager
def scheduler(folder, *flags, env=None):
    """Yield a scheduler's process, with its `file` and a `worker` context to start workers."""
    file = folder / "scheduler.json"
    common = [*PRIVATE, "--scheduler-file", file, *flags]

    def worker(*flags, env=env, cwd=folder):
        size = ["--nthreads", 1, "--memory-limit", "4GiB", "--local-directory", folder]
        return running(
            sys.executable, "-m", "dask", "worker", *common, *size, *flags, env=env, cwd=cwd
        )

    command = [sys.executable, "-m", "dask", "scheduler", *common, "--port", 0]
    with running(*command, env=env) as process:
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        process.file, process.worker = file, worker
        yield process


def program(name):
    """Find a service's program. Asking for the system tests without it is a failure."""
    folders = [os.environ["PATH"], "/usr/sbin", str(SERVICES / "bin")]
    found = shutil.which(name, path=os.pathsep.join(folders))
    assert found, f"{name} is not installed; run .ci/install-services"
    return found


def succeeds(*command, env=None):
    return subprocess.run(command, env=env, capture_output=True).returncode == 0


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
