"""Runs undrift, tofu and terraform, and measures them."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import usage

PROJECT = Path(__file__).resolve().parent.parent
TOKEN = "benchmark"


def built() -> str:
    """UNDRIFT_BINARY, or else a release build."""
    if given := os.environ.get("UNDRIFT_BINARY"):
        return str(Path(given).resolve())
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=PROJECT, check=True)
    return str(PROJECT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/undrift")


def enter_lab(undrift: str) -> None:
    """Starts this script again inside the lab, unless it is there."""
    if "UNDRIFT_LAB_RUN" not in os.environ:
        lab = str(PROJECT / "tests/lab/lab")
        subprocess.run([lab, "install"], check=True, stdout=sys.stderr)
        os.environ["UNDRIFT_BINARY"] = undrift
        os.execv(lab, [lab, "with", "aws,postgres", "--", sys.executable, *sys.argv])


@dataclass
class Cost:
    wall: float
    cpu: float
    memory: float


def run(program: str, root: Path, *arguments: str) -> Cost:
    """One command that must succeed, with its providers."""
    ended, peak = threading.Event(), 0.0

    def sample(pid: int) -> None:
        nonlocal peak
        while not ended.wait(0.1):
            peak = max(peak, usage.memory(usage.family(pid)))

    with tempfile.TemporaryFile() as output:
        start = time.monotonic()
        process = subprocess.Popen([program, *arguments], cwd=root, stdout=output, stderr=output)
        threading.Thread(target=sample, args=[process.pid]).start()
        _, status, used = os.wait4(process.pid, 0)
        wall = time.monotonic() - start
        ended.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            raise SystemExit(f"{program} {arguments} failed:\n{output.read()[-2000:].decode()}")
    # A run may be shorter than the time between samples.
    return Cost(wall, used.ru_utime + used.ru_stime, peak or used.ru_maxrss / 1024)


def wait_until(what: str, holds: Callable[[], object], seconds: float, pause: float = 0.2) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(pause)


@dataclass
class Daemon:
    pid: int
    url: str
    data: Path

    def ask(self, route: str, body: str | None = None) -> str:
        """With a body, it is a POST."""
        headers = {"Authorization": f"Bearer {TOKEN}"}
        request = urllib.request.Request(
            self.url + route, None if body is None else body.encode(), headers
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return str(answer.read().decode())

    def statuses(self) -> list[dict[str, Any]]:
        return list(json.loads(self.ask("/api/v1/stacks")))

    def check(self, stack: str) -> None:
        status = json.loads(self.ask(f"/api/v1/stacks/{stack}/reconcile?wait=true", ""))
        if status["phase"] != "InSync":
            raise SystemExit(f"{stack} is not in sync: {status}")

    def approve(self, stack: str, approval: str) -> bool:
        """False if the id is no longer the current one."""
        try:
            self.ask(f"/api/v1/stacks/{stack}/approve", json.dumps({"id": approval}))
        except urllib.error.HTTPError as error:
            if error.code != 409:
                raise
            return False
        return True

    def in_sync(self) -> bool:
        statuses = self.statuses()
        return bool(statuses) and all(status["phase"] == "InSync" for status in statuses)

    def metrics(self) -> dict[str, float]:
        lines = [line for line in self.ask("/metrics").splitlines() if not line.startswith("#")]
        return {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}


def total(metrics: dict[str, float], name: str, label: str = "") -> float:
    """The sum of a metric's series, or of those that have this label."""
    return sum(n for key, n in metrics.items() if key.partition("{")[0] == name and label in key)


@contextmanager
def daemon(undrift: str, roots: list[Path], *flags: str, patience: float = 900) -> Iterator[Daemon]:
    """A daemon in `auto` mode, once all its stacks are in sync."""
    with tempfile.TemporaryDirectory() as scratch, open(f"{scratch}/log", "w+") as log:
        data = Path(scratch, "data")
        command = [undrift, "run", *map(str, roots), "--mode=auto", "--listen=127.0.0.1:0", *flags]
        env = os.environ | {"UNDRIFT_TOKEN": TOKEN, "UNDRIFT_DATA_DIR": str(data)}
        process = subprocess.Popen(command, env=env, stderr=log)
        try:
            wait_until("the daemon to listen", (data / "address").exists, 60)
            running = Daemon(process.pid, (data / "address").read_text().strip(), data)
            wait_until("all stacks to be in sync", running.in_sync, patience, pause=1)
            yield running
        except BaseException:
            print(Path(log.name).read_text()[-3000:])
            raise
        finally:
            process.terminate()
            process.wait()
