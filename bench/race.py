"""Races slurm-burst against AWS ParallelCluster. Run it as root, in the checkout."""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import parallelcluster, trials
from bench.races import SIDES

# Function, boot time and samples, longest race first. A count that shares no factor with 60 spreads the
# samples evenly over every loop whose period divides a minute.
WAITING = {
    "lost": ("lost", 5, 7),
    "dry": ("dry", 5, 7),
    "start-60": ("start", 60, 7),
    "down": ("down", 5, 7),
    "start": ("start", 5, 11),
}
# Our shortest waits need more: a tenth of a second shows in them, and so does a rare stall of Slurm's.
OUR_SAMPLES = {"dry": 23, "down": 23, "start": 23}
# Ours are short enough for Slurm's 3 s scheduling delay to show.
BURST_SAMPLES = {"aws": 11, "gcp": 11, "parallelcluster": 3, "parallelcluster-stock": 3}


def _phases(count):
    return [round((index + 0.5) / count, 4) for index in range(count)]


def _stagger(side, boot):
    """Seconds between trials. Ours are short enough for a busy CPU to show, and poll Slurm during a boot."""
    return 2 if side.startswith("parallelcluster") else max(4, boot / 6)


def _run_waiting(entries, results):
    with ThreadPoolExecutor(max_workers=1000) as pool:

        def save(key, futures):
            return trials.save(results, key, [future.result() for future in futures])

        saved = []
        for race, side in entries:
            function, boot, count = WAITING[race]
            count = count if side.startswith("parallelcluster") else OUR_SAMPLES.get(race, count)
            futures = []
            for phase in _phases(count):
                futures.append(
                    pool.submit(trials.run, f"races.{function}", side=side, phase=phase, boot=boot)
                )
                time.sleep(_stagger(side, boot))
            saved.append(pool.submit(save, f"race {race} {side}", futures))
        return [future.result() for future in saved]


def main():
    parser = argparse.ArgumentParser("python -m bench.race", description=__doc__)
    parser.add_argument("--race", nargs="+", choices=[*WAITING, "burst"], default=[*WAITING, "burst"])
    parser.add_argument("--side", nargs="+", choices=SIDES, default=list(SIDES), help="aws and gcp are ours")
    parser.add_argument("--results", type=Path, default=trials.RESULTS, help="the JSON file to update")
    options = parser.parse_args()
    trials.prepare()
    theirs = [side for side in options.side if side.startswith("parallelcluster")]
    ours = [side for side in options.side if side not in theirs]
    if theirs:
        parallelcluster.install_from_pypi()
    races = [race for race in WAITING if race in options.race]
    entries = [(race, side) for sides in (theirs, ours) for race in races for side in sides]
    passed = _run_waiting(entries, options.results)
    for side in options.side if "burst" in options.race else ():
        samples = [
            trials.run("races.burst", side=side, phase=phase) for phase in _phases(BURST_SAMPLES[side])
        ]
        passed.append(trials.save(options.results, f"race burst {side}", samples))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
