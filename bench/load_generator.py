"""What driving each archetype costs, and whether the closed loop is closed.

Usage: python -m bench.load_generator [WORKLOADS [CORPUS_FOLDER]]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.targets import check, finish
from runner.model.archetypes import ARCHETYPES

# Long enough for the units that straddle the window's edges not to matter.
_SECONDS = {"code": 30, "sql": 20, "browser": 30, "mix": 60, "swe": 15}
_BESIDE_THE_CHECKOUT = Path(__file__).parents[2] / "shared" / "data" / "corpora"


def measure(workload: str, corpus: Path) -> dict[str, Any]:
    """At full size, with a sandbox for each CPU."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "runner", "load", "--local", "--backend", "process"]
        command += ["--workload", workload, "--concurrency", "1x", "--repeats", "1", "--seed", "1"]
        command += ["--warmup", "3", "--duration", str(_SECONDS.get(workload, 10))]
        command += ["--out", folder, "--json"]
        if workload in ("code", "mix") and corpus.is_dir():
            command += ["--corpus", str(corpus)]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    cell: dict[str, Any] = json.loads(result.stdout)["cells"][0]
    return cell


def main() -> None:
    workloads = sys.argv[1].split(",") if sys.argv[1:] else ARCHETYPES
    corpus = Path(sys.argv[2]) if sys.argv[2:] else _BESIDE_THE_CHECKOUT
    print(f"{os.cpu_count()} CPUs, load average {os.getloadavg()[0]:.1f}")
    met = []
    for name in workloads:
        cell = measure(name, corpus)
        percent = 100 * (cell["generator_share"] or float("nan"))
        little = cell["mean_in_flight"] / cell["concurrency"]
        met += [
            check(f"{name}, failures", cell["failures"], most=0),
            check(f"{name}, generator's % of CPU", percent, most=25 if name == "tools" else 5),
            check(f"{name}, throughput x latency / concurrency", little, least=0.9, most=1.1),
        ]
        if name == "tools":
            client_ms = cell["generator_cpu_ms_per_sample"]
            met.append(check("tools, client CPU ms per trajectory", client_ms, most=1.5))
    finish(*met)


if __name__ == "__main__":
    main()
