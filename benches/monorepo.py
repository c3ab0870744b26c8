"""300 discovered stacks in one git repository, and a commit to one of them."""

import json
import os
import subprocess
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import stacks
from programs import Daemon, daemon, total, wait_until

STACKS = 300
COMMITS = 5
# Files that no stack uses, as a repository has them.
OTHER_BYTES = 2 << 20
SECRET = "benchmark"


@dataclass
class Measured:
    delays: list[float]
    cycles_per_commit: float
    copies_of_other_files: int


def commit(repository: Path) -> None:
    git = ["git", "-C", str(repository), "-c", "user.name=bench", "-c", "user.email=b@example.com"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "change"]):
        subprocess.run([*git, *arguments], check=True)


def announce(running: Daemon) -> None:
    headers = {"X-Gitlab-Token": SECRET}
    request = urllib.request.Request(running.url + "/hooks/git", b"{}", headers)
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def measure(undrift: str, scratch: Path) -> Measured:
    repository, out = scratch / "monorepo", scratch / "monorepo-out"
    module = """
variable "path" {}
variable "content" {}
resource "undrift_file" "it" {
  path    = var.path
  content = var.content
}
"""

    def save(number: int, content: str) -> None:
        arguments = f'source = "../../modules/file"\npath = "{out}/{number}"\ncontent = "{content}"'
        stacks.write(repository / f"envs/s{number}", f'module "file" {{\n{arguments}\n}}\n')

    stacks.write(repository / "modules/file", module)
    for number in range(STACKS):
        save(number, "first")
    (repository / "other.bin").write_bytes(os.urandom(OTHER_BYTES))
    commit(repository)
    (scratch / "hook-secret").write_text(SECRET)
    source = {"git": {"url": str(repository), "interval": "1h"}}
    config = scratch / "monorepo.yaml"
    config.write_text(
        json.dumps({"webhookSecretFile": "hook-secret", "discover": [{"source": source}]})
    )

    def delay(running: Daemon, number: int) -> float:
        save(number, "second")
        (repository / "README.md").write_text(str(number))
        commit(repository)
        start = time.monotonic()
        announce(running)
        wait_until("the commit", lambda: (out / str(number)).read_text() == "second", 60, 0.005)
        taken = time.monotonic() - start
        time.sleep(3)
        return taken

    with daemon(undrift, [], f"--config={config}", "--interval=24h") as running:
        before = total(running.metrics(), "undrift_reconciles_total")
        delays = [delay(running, number) for number in range(COMMITS)]
        cycles = total(running.metrics(), "undrift_reconciles_total") - before
        return Measured(delays, cycles / COMMITS, len(list(running.data.rglob("other.bin"))))
