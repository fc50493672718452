"""A trial is one function call in a cluster and namespaces of its own. This runs trials and keeps results."""

import fcntl
import importlib
import json
import os
import platform
import re
import subprocess
import sys
import sysconfig
import time
from contextlib import redirect_stdout
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
RESULTS = CHECKOUT / "bench/results.json"
CACHE = Path("/var/cache/slurm-burst-bench")
ROOT = Path(os.environ.get("SLURM_BURST_ROOTS", "/var/cache/slurm-burst-roots"), "testing")


def prepare():
    if os.geteuid():
        sys.exit("Run this as root: it mounts and enters a Debian root.")
    if not ROOT.exists():
        sys.exit(f"{ROOT} is missing. `scripts/test-versions 26.05` makes it.")
    (CACHE / "logs").mkdir(parents=True, exist_ok=True)


def _in_root(*command, **options):
    system = [Path(sys.base_prefix, "bin/python3"), sysconfig.get_path("stdlib")]
    shared = [*(system if sys.base_prefix == "/usr" else [sys.base_prefix]), CHECKOUT, sys.prefix, CACHE]
    command = ["bench/enter", ROOT, "\n".join(map(str, shared)), *command]
    return subprocess.run(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True, **options)


def run(function, **arguments):
    """`function` is `module.name`. Returns its figures, or None if it failed."""
    title = " ".join([function, *(f"{value}" for value in arguments.values())])
    log = CACHE / "logs" / (re.sub(r"[^\w.]+", "-", title) + ".log")
    with log.open("w") as errors:
        done = _in_root(sys.executable, "-m", "bench.trials", function, json.dumps(arguments), stderr=errors)
    outcome = f"FAILED, see {log}" if done.returncode else done.stdout.strip()
    print(f"{time.strftime('%T')} {title}: {outcome}", flush=True)
    return None if done.returncode else json.loads(done.stdout)


def save(path, key, samples):
    """Replaces one entry, so that a partial run keeps the other results. False if a trial had failed."""
    git = ["git", "-C", CHECKOUT, "rev-parse", "--short", "HEAD"]
    entry = {
        "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "commit": subprocess.run(git, capture_output=True, text=True).stdout.strip(),
        "failed": samples.count(None),
        "samples": [sample for sample in samples if sample is not None],
    }
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        results = json.loads(file.read() or "{}") | {key: entry, "host": _host()}
        file.truncate(0)
        lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in sorted(results.items()))
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
    return not entry["failed"]


def _host():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cores": os.cpu_count(),
        "cpu": model[1] if model else platform.machine(),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "python": platform.python_version(),
        "slurm": _in_root("slurmd", "-V").stdout.split()[-1],
    }


def _main(function, arguments):
    from tests.harness import offline

    offline.enter()
    module, name = function.split(".")
    with redirect_stdout(sys.stderr):
        figures = getattr(importlib.import_module(f"bench.{module}"), name)(**json.loads(arguments))
    assert offline.take_refusals() == []
    figures["load"] = os.getloadavg()[0]
    print(json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
