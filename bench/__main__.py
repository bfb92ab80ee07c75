"""Runs the benchmarks named, or all of them, one after another."""

import subprocess
import sys
import time
from pathlib import Path

scripts = (path for path in Path(__file__).parent.glob("[!_]*.py"))
known = sorted(path.stem for path in scripts if '__name__ == "__main__"' in path.read_text())
missed = []
for name in sys.argv[1:] or known:
    print(f"\n== {name}", flush=True)
    began = time.monotonic()
    if subprocess.run([sys.executable, "-m", f"bench.{name}"]).returncode:
        missed.append(name)
    print(f"That took {time.monotonic() - began:.0f} s.")
sys.exit(f"\nMissed a target or failed: {', '.join(missed)}" if missed else 0)
