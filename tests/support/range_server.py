"""An HTTP server on 127.0.0.1 that serves ranges, counts them, and can go wrong.

For timings, run it as a program of its own, so that its processor time is not the
client's: `python range_server.py FOLDER --latency 0.03` prints its URL.
"""

import argparse
import os
import re
import threading
import time
from contextlib import suppress
from datetime import timedelta
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

FAULTS = {
    "503": "Service Unavailable",
    "429": "Too Many Requests",
    "403": "Forbidden, as from a signed URL that has expired",
    "drop": "the connection closes with no answer",
    "stall": "the answer waits `stall` seconds",
    "short": "the connection closes after half of the promised body",
    "partial": "a well-formed 206 that holds only the first half of the range",
    "shifted": "a well-formed 206 for a range that starts one byte later",
    "ignore-range": "200 and the whole file",
    "changed": "another ETag and inverted bytes; If-Match gets 412",
    "changed-ignore-if-match": "the same, but If-Match is ignored",
    "no-etag": "neither ETag nor Last-Modified",
    "weak-etag": "a W/ ETag, which no If-Match can match",
}
_INVERT = bytes(range(255, -1, -1))


class RangeServer(ThreadingHTTPServer):
    """Serves the files under `root` on 127.0.0.1, on a free port.

    Each answer waits `latency` seconds. With `lockstep`, all wait until no request has
    come for that long, so that `rounds` does not depend on the machine's speed.
    """

    request_queue_size = 1024

    def __init__(self, root, latency=0.0, lockstep=False, stall=5.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.latency, self.stall = Path(root).resolve(), latency, stall
        self.lockstep, self.lock = lockstep, threading.Lock()
        self._wave = self._latest = 0
        self.reset()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, name=""):
        return f"http://127.0.0.1:{self.server_port}/{quote(str(name))}"

    def store(self, name="", retries=0):
        """An obstore store for the server, or for one object of it."""
        from obstore.store import HTTPStore

        pause = timedelta(milliseconds=1)
        backoff = {"init_backoff": pause, "max_backoff": pause, "base": 2}
        return HTTPStore.from_url(
            self.url() + name,
            client_options={"allow_http": True},
            retry_config={"max_retries": retries, "backoff": backoff},
        )

    def reset(self):
        """Forgets the log and the faults."""
        with self.lock:
            self.log, self._faults = [], []
            self._depth = self._active = self._peak = 0

    def inject(self, fault, times=1, skip=0, path=""):
        """Spoils `times` requests (-1: all) whose path has `path`, after `skip`."""
        if fault not in FAULTS:
            raise ValueError(f"Expected one of {list(FAULTS)}, got {fault!r}.")
        with self.lock:
            self._faults.append([fault, int(times), int(skip), path])

    def stats(self):
        """`rounds` is the longest chain of requests, each begun after one was answered.

        Without `lockstep` it is too high for a client that overlaps many requests.
        A limit on connections adds rounds. `bytes` counts the bodies promised.
        """
        with self.lock:
            return {
                "requests": len(self.log),
                "bytes": sum(entry["bytes"] for entry in self.log),
                "rounds": self._depth,
                "peak": self._peak,
            }

    def _begin(self, entry):
        with self.lock:
            self.log.append(entry)
            self._active += 1
            self._peak = max(self._peak, self._active)
            entry["round"], entry["wave"] = self._depth + 1, self._wave
            self._latest = time.monotonic()
            for rule in self._faults:
                if rule[1] and rule[3] in entry["path"]:
                    rule[2] -= 1
                    if rule[2] < 0:
                        rule[1] -= 1
                        return rule[0]

    def _wait(self, entry):
        pause = self.latency
        while True:
            time.sleep(pause)
            with self.lock:
                pause = self._latest + self.latency - time.monotonic()
                if self.lockstep and entry["wave"] == self._wave:
                    if pause > 0:
                        continue
                    self._wave += 1
                if self._active:  # else it began before a reset
                    self._active -= 1
                    self._depth = max(self._depth, entry["round"])
                return


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):  # a client may hang up
            super().handle()

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        entry = {
            "method": self.command,
            "path": unquote(url.path),
            "range": self.headers["Range"],
            "bytes": 0,
        }
        fault = entry["fault"] = server._begin(entry)
        server._wait(entry)
        if fault == "stall":
            time.sleep(server.stall)
        path = Path(os.path.normpath(server.root / entry["path"].lstrip("/")))
        if fault == "drop":
            self.close_connection = True
        elif fault in ("503", "429", "403"):
            self._head(int(fault))
        elif not path.is_relative_to(server.root) or not path.is_file():
            self._head(404)
        else:
            with path.open("rb") as file:
                self._serve(file, fault or "", entry)

    do_HEAD = do_GET

    def _serve(self, file, fault, entry):
        status = os.fstat(file.fileno())
        size, changed = status.st_size, fault.startswith("changed")
        etag = f'"{size:x}-{status.st_mtime_ns + changed:x}"'
        etag = "W/" + etag if fault == "weak-etag" else etag
        headers = {"Accept-Ranges": "bytes"}
        if fault != "no-etag":
            modified = formatdate(status.st_mtime + changed, usegmt=True)
            headers |= {"ETag": etag, "Last-Modified": modified}
        wanted = self.headers.get("If-Match", "*")
        if wanted != "*" and fault != "changed-ignore-if-match":
            if wanted != etag or fault == "weak-etag":
                return self._head(412)

        # As with S3, a request for several ranges gets the whole file.
        code, start, end = 200, 0, size
        match = re.fullmatch(r"bytes=(?:(\d+)-(\d*)|-(\d+))", entry["range"] or "")
        if match and fault != "ignore-range":
            first, last, suffix = match.groups()
            code, start = 206, max(size - int(suffix), 0) if suffix else int(first)
            end = min(int(last) + 1, size) if last else size
            if fault == "partial":
                end = (start + end + 1) // 2
            if fault == "shifted":
                start, end = start + 1, min(end + 1, size)
            if start >= end:
                return self._head(416, 0, {"Content-Range": f"bytes */{size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"

        count = 0 if self.command == "HEAD" else end - start
        if fault == "short":
            count, self.close_connection = count // 2, True
        entry["bytes"] = count
        self._head(code, end - start, headers)
        if changed:
            self.wfile.write(os.pread(file.fileno(), count, start).translate(_INVERT))
        elif count:
            self.connection.sendfile(file, start, count)

    def _head(self, code, length=0, headers=None):
        self.send_response(code)
        for name, value in {"Content-Length": length, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--latency", type=float, default=0.0, help="in seconds")
    arguments = parser.parse_args()
    server = RangeServer(arguments.folder, arguments.latency)
    print(server.url(), flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()
