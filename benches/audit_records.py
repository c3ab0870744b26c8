"""The time and the reads from an audit record to the report of its drift."""

import json
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import stacks
import usage
from programs import TOKEN, Daemon, daemon, total, wait_until

RESOURCES = 1000
REPEATS = 5
BURST = 10_000


@dataclass
class Measured:
    delays: list[float] = field(default_factory=list)
    reads: list[float] = field(default_factory=list)
    burst_delay: float = 0
    burst_reads: float = 0
    burst_growth: float = 0


def record(index: int) -> dict[str, object]:
    return {
        "eventID": str(uuid.uuid4()),
        "eventName": "PutFile",
        "eventTime": datetime.now(UTC).isoformat(),
        "userIdentity": {"arn": "arn:aws:iam::123456789012:user/alice"},
        "requestParameters": {"name": f"out/{index}"},
    }


def reads_so_far(running: Daemon) -> float:
    return total(running.metrics(), "undrift_provider_calls_total", '"ReadResource"')


def report(running: Daemon, root: Path, drifted: int, named: list[int]) -> tuple[float, float]:
    """Changes one file and sends records. Gives the time and the reads until the status has it."""
    (root / f"out/{drifted}").write_text("changed")
    body = json.dumps({"Records": [record(index) for index in named]})
    before, start = reads_so_far(running), time.monotonic()
    running.ask("/hooks/cloud", body)

    def is_reported() -> bool:
        changes = running.statuses()[0]["changes"]
        return any(it["address"] == f"local_file.f[{drifted}]" for it in changes)

    wait_until("the drift", is_reported, 300, pause=0.02)
    return time.monotonic() - start, reads_so_far(running) - before


def measure(undrift: str, scratch: Path) -> Measured:
    root = stacks.write(scratch / f"records-{uuid.uuid4().hex}", stacks.files(RESOURCES))
    (root / "token").write_text(TOKEN)
    config = root / "undrift.yaml"
    config.write_text(
        "cloudEvents: [{http: {tokenFile: token}}]\n"
        "defaults: {rules: [{cause: drift, then: approve}]}\n"
    )
    measured = Measured()
    with daemon(undrift, [root], f"--config={config}", "--interval=1h") as running:
        for index in range(REPEATS):
            time.sleep(1)
            delay, reads = report(running, root, index, [index])
            measured.delays.append(delay)
            measured.reads.append(reads)
        memory = usage.memory([running.pid])
        everything = [number % RESOURCES for number in range(BURST)]
        measured.burst_delay, measured.burst_reads = report(running, root, REPEATS, everything)
        measured.burst_growth = usage.memory([running.pid]) - memory
    return measured
