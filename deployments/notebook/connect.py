"""Connect a notebook to a cluster. Paste this into a cell, or load it with ``%run connect.py``.

First bring the scheduler's port to this machine, and copy the folder of certificates here:

    Slurm        ssh -N -L 8786:SCHEDULER_HOST:8786 LOGIN_NODE
    Kubernetes   kubectl port-forward service/dlong-scheduler 8786

While the client is open, dlong's functions use it:

    with connect("~/dlong-tls"):
        results = dlong.scan("s3://bucket/cohort.vcz", null, "genes.tsv")
"""

from pathlib import Path

from distributed import Client, Security


def connect(certificates: str, address: str = "tls://127.0.0.1:8786") -> Client:
    folder = Path(certificates).expanduser()
    security = Security(
        require_encryption=True,
        tls_ca_file=str(folder / "ca.pem"),
        tls_client_cert=str(folder / "cert.pem"),
        tls_client_key=str(folder / "key.pem"),
    )
    return Client(address, security=security)
