"""SeaweedFS's S3 server on 127.0.0.1, with made-up keys.

rclone's would be lighter, but it answers a range with 200, which obstore refuses.
"""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from obstore.store import S3Store

PROGRAM = shutil.which("weed")
KEY_ID, KEY = "hush-id", "hush-key"
_PORTS = [
    f"{part}.port{kind}"
    for part in ("s3", "master", "volume", "filer")
    for kind in ("", ".grpc")
]


def _store(port, key=KEY):
    return S3Store(
        "bucket",
        endpoint=f"http://127.0.0.1:{port}",
        region="us-east-1",
        access_key_id=KEY_ID,
        secret_access_key=key,
        client_options={"allow_http": True},
    )


@contextmanager
def s3_server(folder):
    """Gives what makes a store for its bucket, from a secret key."""
    with ExitStack() as stack:
        probes = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS
        ]
        ports = [probe.getsockname()[1] for probe in probes]
    keys = [{"accessKey": KEY_ID, "secretKey": KEY}]
    user = {"name": "user", "credentials": keys, "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    command = [
        PROGRAM,
        "-logtostderr",
        "server",
        "-ip=127.0.0.1",
        f"-dir={folder}",
        "-s3",
    ]
    command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-master.peers=none"]
    command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    command += ["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{name}={port}" for name, port in zip(_PORTS, ports, strict=True)]
    log = folder / "log"
    with (
        log.open("w") as out,
        subprocess.Popen(command, cwd=folder, stdout=out, stderr=out) as server,
    ):
        try:
            deadline = time.monotonic() + 90
            while "Start Seaweed S3 API Server" not in log.read_text():
                assert server.poll() is None and time.monotonic() < deadline, (
                    log.read_text()
                )
                time.sleep(0.1)
            yield partial(_store, ports[0])
        finally:
            server.kill()
            for name, port in zip(
                _PORTS, ports, strict=True
            ):  # it has no flag for these
                part = name.partition(".")[0]
                Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)
