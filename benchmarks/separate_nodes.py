"""Run on eight workers that share neither a network stack nor a disk with the driver.

    python -m benchmarks.separate_nodes FOLDER [CASE ...]

Each worker and the driver get a network namespace. Workers reach the scheduler, each other and
moto's S3 server, and see no file of the cohort or the driver. The driver reaches the scheduler
alone. All of it lies inside one more set of namespaces, which has no way out, and which the kernel
removes with every process in it when this script ends. It needs root on Linux, and 20 GB of memory.
"""

import importlib.util
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from distributed import Client

from benchmarks.biobank import biobank
from benchmarks.measure import DLONG, Figure, measure, run_cases
from dlong.core.jit import cache_folder
from dlong.files.storage import Location

WORKERS = [f"worker{number}" for number in range(8)]
# Each network is a bridge, on which the outer namespace is host 1.
NETWORKS = {"dask": "10.77.1", "storage": "10.77.2", "client": "10.77.3"}
SCHEDULER_PORT, S3_URL = 8786, f"http://{NETWORKS['storage']}.1:9000"
STORAGE = f"endpoint_url={S3_URL}"
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
RULES = ["--max-maf", "0.01", "--weights", "flat", "--quiet"]
MODEL = ["--trait", "y", "--covar", "sex"]
PLINK_FILES = ("fam", "bim", "bed")
MADE_UP_KEYS = {
    "AWS_ACCESS_KEY_ID": "made-up",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL": S3_URL,
}
SETTINGS = {
    # As in deployments/.
    "DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__START": "False",
    # Idle workers would otherwise keep a core busy between them.
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "1s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


def ip(words):
    return subprocess.check_output(["ip", *words.split()], text=True)


def connect_nodes():
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    ip("link set lo up")
    for network, prefix in NETWORKS.items():
        ip(f"link add name {network} type bridge")
        ip(f"address add {prefix}.1/24 dev {network}")
        ip(f"link set dev {network} up")
    for host, node in enumerate(["driver", *WORKERS], 2):
        ip(f"netns add {node}")
        ip(f"-n {node} link set lo up")
        for network in ["client"] if node == "driver" else ["dask", "storage"]:
            port = f"{network}{host}"
            ip(f"link add name {port} type veth peer name {network} netns {node}")
            ip(f"link set dev {port} master {network} up")
            ip(f"-n {node} address add {NETWORKS[network]}.{host}/24 dev {network}")
            ip(f"-n {node} link set dev {network} up")


def megabytes(node, network, direction="rx"):
    (link,) = json.loads(ip(f"-n {node} -json -statistics link show dev {network}"))
    return link["stats64"][direction]["bytes"] / 1e6


def peak_gigabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def on_node(node, words, hidden):
    """`ip netns exec` gives a command its own mounts too, with which to hide some folders."""
    hide = "".join(f"mount -t tmpfs none {shlex.quote(str(each))} && " for each in hidden)
    return ["ip", "netns", "exec", node, "sh", "-c", f"{hide} exec {shlex.join(map(str, words))}"]


class Nodes:
    """A bucket, a scheduler and the workers, from which some folders are `hidden`."""

    def __init__(self, hidden):
        self._processes, self._log = [], tempfile.TemporaryFile()  # noqa: SIM115
        python, host = [sys.executable, "-m"], f"{NETWORKS['storage']}.1"
        self._start(*python, "moto.server", "-H", host, "-p", "9000")
        no_pages = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self._start(*python, "dask", "scheduler", *no_pages)
        address = f"tcp://{NETWORKS['dask']}.1:{SCHEDULER_PORT}"
        worker = [*python, "dask", "worker", address, *no_pages, "--interface", "dask"]
        worker += ["--nthreads", "1", "--memory-limit", "4GiB", "--no-nanny"]
        self.workers = [self._start(*on_node(node, worker, hidden)) for node in WORKERS]
        self.client = Client(address, timeout=120, set_as_default=False)
        self.client.wait_for_workers(len(WORKERS), 300)
        assert not any(self.client.run(lambda: any(map(os.listdir, hidden))).values())
        self.bucket = Location.of("s3://cohort", (STORAGE,))
        self.bucket.fs.mkdir(self.bucket.url)

    def _start(self, *command):
        self._processes.append(psutil.Popen(command, stdout=self._log, stderr=self._log))
        return self._processes[-1]

    def upload(self, path):
        self.bucket.fs.put(str(path), (self.bucket / path.name).url, recursive=True)
        return (self.bucket / path.name).url

    def on_driver(self, *words, hidden=()):
        address = f"tcp://{NETWORKS['client']}.1:{SCHEDULER_PORT}"
        cluster = "--scheduler", address, "--storage-options", STORAGE
        return on_node("driver", [DLONG, *words, *cluster], hidden)

    def traffic(self):
        """Megabytes so far: from the driver, and to each worker from Dask and from the bucket."""
        received = [[megabytes(node, net) for node in WORKERS] for net in ("dask", "storage")]
        return np.array([[megabytes("driver", "client", "tx")] * len(WORKERS), *received])

    def stop(self, show_log):
        self.client.close()
        for process in self._processes:
            if process.poll() is None:
                process.kill()
            process.wait()
        if show_log:
            self._log.seek(0)
            print(self._log.read().decode()[-5000:], file=sys.stderr)


@contextmanager
def nodes_without(*hidden):
    nodes = Nodes(hidden)
    try:
        yield nodes
    finally:
        nodes.stop(show_log=sys.exception() is not None)


def imported(geno, scratch):
    measure(DLONG, "import", geno, "-o", store := scratch / f"{geno.stem}.vcz", "--quiet")
    return store


def agreement(work, scratch, table):
    ours, theirs = (pd.read_csv(scratch / out / table, sep="\t") for out in ("threads", "nodes"))
    columns = ours.filter(regex="^(mlog10p|neg_log_10_p|beta)").columns
    assert ours[columns].notna().any(axis=None)
    is_same = ours.shape == theirs.shape and np.allclose(
        ours[columns], theirs[columns], rtol=1e-6, atol=0, equal_nan=True
    )
    found = f"{len(ours):,} rows, {'the same' if is_same else 'different'}"
    found += f"; largest difference {(ours[columns] - theirs[columns]).abs().max(axis=None):.0e}"
    return Figure(f"{work}, against local threads", found, "the same", is_same)


def traffic_figures(traffic):
    yield Figure("Sent by the driver", f"{traffic[0, 0]:,.0f} MB")
    for source, each in zip(("Dask", "the bucket"), traffic[1:], strict=True):
        yield Figure(f"To each worker, from {source}", f"{each.min():,.0f} to {each.max():,.0f} MB")


def biobank_run(arguments):
    """One run of 500,000 people, with the genetic background and the report.

    moto reads a whole object for each range of it, so the array lies on the workers' disk instead,
    where the driver cannot see it.
    """
    folder = biobank(arguments.folder, people=500_000, snps=20_000, genes=100, planted=10)
    run = "run", "--pheno", folder / "pheno.tsv", "--regions", folder / "regions.tsv"
    run += (*MODEL, *RULES)
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as workers_disk:
        store = imported(folder / "exome.pgen", scratch := Path(name))
        *_, array = (shutil.copy(folder / f"array.{end}", workers_disk) for end in PLINK_FILES)
        # This also compiles the inner loops, so that eight workers need not.
        local = measure(DLONG, *run, "--geno", store, "--array", array, "-o", scratch / "threads")
        with nodes_without(folder, scratch) as nodes:
            files, before = ("--geno", nodes.upload(store), "--array", array), nodes.traffic()
            words = nodes.on_driver(*run, *files, "-o", scratch / "nodes", hidden=[workers_disk])
            usage, traffic = measure(*words), nodes.traffic() - before
            yield agreement("Run of 500,000 people, with the report", scratch, "results.tsv")
            yield Figure("The driver", f"{usage}; on local threads {local}")
            yield Figure("The scheduler's memory", f"{peak_gigabytes(nodes.scheduler):.2f} GB")
            yield Figure("A worker's", f"{max(map(peak_gigabytes, nodes.workers)):.2f} GB at most")
            yield from traffic_figures(traffic)


def whole_run(arguments):
    """The genetic background, genes and single variants, while a worker and the driver die."""
    folder = biobank(arguments.folder, people=12_000, snps=20_000, genes=100, planted=0)
    with tempfile.TemporaryDirectory() as name:
        store = imported(folder / "exome.pgen", scratch := Path(name))
        run = "run", "--pheno", folder / "pheno.tsv", "--regions", folder / "regions.tsv"
        run += (*MODEL, *RULES, "--single-variants", "--no-report")
        files = "--geno", store, "--array", folder / "array.bed"
        measure(DLONG, *run, *files, "-o", scratch / "threads")
        with nodes_without(folder, scratch) as nodes:
            *_, array = (nodes.upload(folder / f"array.{end}") for end in PLINK_FILES)
            files, before = ("--geno", nodes.upload(store), "--array", array), nodes.traffic()
            words = nodes.on_driver(*run, *files, "-o", scratch / "nodes")
            with subprocess.Popen(words, stdout=subprocess.DEVNULL) as driver:
                for n_saved, victim in ((2, nodes.workers[0]), (6, driver)):
                    while len(list(scratch.glob("nodes/.dlong-checkpoints/*"))) < n_saved:
                        assert driver.poll() is None, "the driver ended before it was killed"
                        time.sleep(0.05)
                    victim.send_signal(signal.SIGKILL)
            measure(*words)
            work = "Run of 12,000 people, with a worker killed and the driver restarted"
            yield agreement(work, scratch, "results.tsv")
            (variants,) = scratch.glob("threads/variants/*.gz")
            yield agreement("Its single variants", scratch, f"variants/{variants.name}")
            yield from traffic_figures((nodes.traffic() - before)[:, 1:])


def obstacle():
    if lacking := [tool for tool in ("ip", "unshare", "mount") if not shutil.which(tool)]:
        return f"{', '.join(lacking)} is not installed"
    if not all(map(importlib.util.find_spec, ("moto", "s3fs"))):
        return "moto and s3fs are not installed; they come with the extra `system`"
    links = "ip link add name one type bridge && ip link add name two type veth"
    return subprocess.run([*UNSHARE, "sh", "-c", links], capture_output=True, text=True).stderr


def main():
    if os.getpid() == 1 and "DLONG_IN_NAMESPACES" in os.environ:
        connect_nodes()
        run_cases(__doc__, {"biobank_run": biobank_run, "whole_run": whole_run})
    elif cause := obstacle():
        print(f"Skipped, as this needs namespaces and an S3 server: {cause.strip()}")
    else:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        with tempfile.TemporaryDirectory() as scratch:
            ours = {name: value for name, value in os.environ.items() if name[:4] != "AWS_"}
            ours |= {"TMPDIR": scratch, "NUMBA_CACHE_DIR": cache_folder() or scratch}
            command = [*UNSHARE, sys.executable, "-m", __spec__.name, *sys.argv[1:]]
            ours |= MADE_UP_KEYS | SETTINGS | {"DLONG_IN_NAMESPACES": "1"}
            sys.exit(subprocess.run(command, env=ours).returncode)


if __name__ == "__main__":
    main()
