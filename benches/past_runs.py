"""A history of a million runs, and the time that `undrift history` takes for a page of it."""

import json
import os
import sqlite3
import statistics
import subprocess
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import stacks
from programs import TOKEN, Daemon, daemon

RUNS = 1_000_000
STACKS = 1_000
ADDRESSES_PER_STACK = 50
SECONDS_APART = 7
REPEATS = 9
QUESTIONS = {
    "the newest": [],
    "one stack": ["stack-417"],
    "the last day": ["--since", "24h"],
    "two months ago": ["--until", "60d"],
    "one address": ["--address", "module.m417.aws_s3_bucket.b7"],
    "a rare pattern": ["--address", "*.m417.*"],
    "a common pattern": ["--address", "*aws_s3_bucket.*"],
    "a pattern that fits nothing": ["--address", "*aws_vpc.*"],
    "a pattern in one stack": ["stack-417", "--address", "*.b7"],
}


def filling(rfc3339: str) -> str:
    """SQL for both databases. `rfc3339` is an expression that spells the column `epoch`."""
    change = {"address": "@address", "action": "update", "cause": "drift", "drifted": True}
    summary = {
        "id": "@id",
        "stack": "@stack",
        "started": "@time",
        "finished": "@time",
        "trigger": "timer",
        "result": "applied",
        "approvals": [],
        "changes": [change | {"attributes": ["acl"], "result": "applied"}],
    }
    spelt = f"'{json.dumps(summary)}'"
    for name, column in {
        "id": "id",
        "stack": "stack",
        "address": "address",
        "time": rfc3339,
    }.items():
        spelt = spelt.replace(f"@{name}", f"' || {column} || '")
    made = f"""
        WITH RECURSIVE numbers(n) AS (
          SELECT CAST(1 AS bigint) UNION ALL SELECT n + 1 FROM numbers WHERE n < {RUNS}
        ), made AS (
          SELECT CAST(100000000000 + n * 2654435761 % 899999999999 AS text) AS id,
            'stack-' || (n % {STACKS}) AS stack,
            {int(time.time())} - ({RUNS} - n) * {SECONDS_APART} AS epoch,
            'module.m' || (n % {STACKS}) || '.aws_s3_bucket.b'
              || (n / {STACKS} % {ADDRESSES_PER_STACK}) AS address
          FROM numbers
        )"""
    return f"""
        BEGIN;
        {made} INSERT INTO undrift_runs
          SELECT id, stack, epoch * 1000000, 'applied', '', {spelt}, 'a plan' FROM made;
        {made} INSERT INTO undrift_changes
          SELECT epoch * 1000000, id, address, address, stack, 'applied', '', 1 FROM made;
        INSERT INTO undrift_addresses SELECT address, stack, address, max(started)
          FROM undrift_changes WHERE stack LIKE 'stack-%' GROUP BY address, stack;
        COMMIT;
    """


def fill_sqlite(running: Daemon) -> None:
    with closing(sqlite3.connect(running.data / "history.db", timeout=60)) as file:
        file.execute("PRAGMA cache_size = -1000000")
        file.executescript(filling("strftime('%Y-%m-%dT%H:%M:%SZ', epoch, 'unixepoch')"))
        file.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def psql(url: str, script: str) -> None:
    subprocess.run(["psql", url, "-qv", "ON_ERROR_STOP=1"], input=script, text=True, check=True)


def page_time(undrift: str, running: Daemon, arguments: list[str]) -> float:
    """Of the whole command, from its start to its end."""
    command = [undrift, "history", "--server", running.url, *arguments]
    env = os.environ | {"UNDRIFT_TOKEN": TOKEN}
    times = []
    for _ in range(REPEATS):
        start = time.monotonic()
        page = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
        times.append(time.monotonic() - start)
        if ("aws_s3_bucket" in page) == ("*aws_vpc.*" in arguments):
            raise SystemExit(f"{command} gave the wrong page:\n{page}")
    return statistics.median(times)


def measure(
    undrift: str, scratch: Path, fill: Callable[[Daemon], None], *flags: str
) -> dict[str, float]:
    root = stacks.flat(scratch / f"history-{uuid.uuid4().hex}", 1)
    with daemon(undrift, [root], *flags) as running:
        # The tables are there once a query has been answered.
        running.ask("/api/v1/runs")
        fill(running)
        return {name: page_time(undrift, running, asked) for name, asked in QUESTIONS.items()}


def in_sqlite(undrift: str, scratch: Path) -> dict[str, float]:
    return measure(undrift, scratch, fill_sqlite)


def in_postgres(undrift: str, scratch: Path) -> dict[str, float]:
    server, name = os.environ["PG_CONN_STR"], f"history_{uuid.uuid4().hex}"
    psql(server, f"CREATE DATABASE {name}")
    url = server.replace("/postgres?", f"/{name}?")
    rfc3339 = """to_char(to_timestamp(epoch) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"""
    # The server would vacuum and analyse by itself, a minute later.
    script = filling(rfc3339) + "VACUUM ANALYZE;"
    return measure(undrift, scratch, lambda _: psql(url, script), f"--history-url={url}")
