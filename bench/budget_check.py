"""What a budget and a grant add to a job's start on a warm node: python -m bench.budget_check

Both sides have the gate. A sample runs from the start of the PrologSlurmctld to the job's first command.
"""

import argparse
import json
import sys
import time
from contextlib import redirect_stdout
from statistics import median, quantiles

from bench.sites import SlurmBurst

LIMITS = {"budget": {"per_month": 1e6}, "accounts": {"*": {"total": 1e6}}}
# The controller's own prolog runs first in the gate.
STAMP = "#!/bin/sh\ndate +%s%N >{directory}/$SLURM_JOB_ID.prolog\n"
TIMED = ("--time=5", "--account=physics")


def start_times(limits, nodes, samples):
    """In milliseconds, for batch jobs and for srun."""
    with SlurmBurst("aws") as site:
        layout = {"r": (nodes, site.standin.types[:1])}
        site.install(layout, source={"price_per_hour": 1}, **limits)
        jobs, prolog = site.directory / "jobs", site.directory / "stamp"
        prolog.write_text(STAMP.format(directory=jobs))
        prolog.chmod(0o755)
        site.write_config({**site.config, "site_programs": {"prolog": str(prolog)}})
        site.burst("conf")
        site.wait_for_job(site.sbatch("true", *TIMED))

        def since_prolog(output):
            job, started = output.split()
            return (int(started) - int((jobs / f"{job}.prolog").read_text())) / 1e6

        command, times = "echo $SLURM_JOB_ID $(date +%s%N)", {"sbatch": [], "srun": []}
        for _ in range(samples):
            job = site.sbatch(command, *TIMED)
            # Asking Slurm meanwhile would compete with what is measured.
            output = jobs / f"{job}.out"
            text = site.wait_until(lambda output=output: output.exists() and output.read_text(), pause=0.5)
            times["sbatch"].append(since_prolog(text))
            times["srun"].append(since_prolog(site.srun(*TIMED, "sh", "-c", command).stdout))
            time.sleep(0.5)
        return times


def main():
    parser = argparse.ArgumentParser("python -m bench.budget_check", description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="declared; one of them is up")
    parser.add_argument("--samples", type=int, default=21)
    options = parser.parse_args()
    with redirect_stdout(sys.stderr):  # a site prints its logs when it closes
        without, checked = (start_times(limits, options.nodes, options.samples) for limits in ({}, LIMITS))
    for command in checked:
        figures = {
            "median_without_ms": median(without[command]),
            "median_checked_ms": median(checked[command]),
            "median_added_ms": median(checked[command]) - median(without[command]),
            "p90_added_ms": quantiles(checked[command], n=10)[-1] - quantiles(without[command], n=10)[-1],
        }
        rounded = {name: round(value, 1) for name, value in figures.items()}
        print(json.dumps({"command": command, "nodes": options.nodes, **rounded}))


if __name__ == "__main__":
    main()
