"""The five races. Each runs once, on one side, starting at one phase of that side's loops."""

import time
from collections import Counter

from bench.parallelcluster import ParallelCluster
from bench.sites import SlurmBurst, ten_resources

SIDES = {
    "aws": lambda: SlurmBurst("aws"),
    "gcp": lambda: SlurmBurst("gcp"),
    "parallelcluster": lambda: ParallelCluster(stock=False),
    "parallelcluster-stock": lambda: ParallelCluster(stock=True),
}
# A job tells the time itself, so that nothing need poll Slurm.
_JOB = "date +%s.%N >>starts; sleep {}"


def start(side, phase, boot, dry=False):
    with SIDES[side]() as site:
        boot = _install(site, side, phase, boot, choices=1 + dry)
        if dry:
            site.standin.set_stock(0, type=site.standin.types[0])
        site.wait_for_phase(phase)
        began = time.time()
        site.sbatch(_JOB.format(9999))
        return _figures(site, began, _job_start(site, 1), boot)


def dry(side, phase, boot):
    return start(side, phase, boot, dry=True)


def lost(side, phase, boot):
    with SIDES[side]() as site:
        boot = _install(site, side, phase, boot)
        site.sbatch(_JOB.format(9999))
        _job_start(site, 1)
        site.wait_for_phase(phase, settle=10)
        (machine,) = site.live()
        began = time.time()
        site.standin.end(machine.id)
        return _figures(site, began, _job_start(site, 2), boot)


def down(side, phase, boot):
    with SIDES[side]() as site:
        _install(site, side, phase, boot)
        job = site.sbatch(_JOB.format(0))
        _job_start(site, 1)
        site.wait_for_phase(phase, settle=10)
        node = site.job(job, "NodeList")
        assert not site.standin.count("terminate")
        began = time.time()
        site.scontrol("update", f"NodeName={node}", "State=POWER_DOWN")
        site.wait_until(lambda: site.standin.count("terminate"), patience=300, pause=0.5)
        return _figures(site, began, next(c.at for c in site.standin.calls if c.kind == "terminate"))


def burst(side, phase):
    with SIDES[side]() as site:
        layout = ten_resources(site, 1000)
        _wait_for_fraction(phase)
        site.install(layout)
        site.boot_in(None)
        # Only with its stock settings does a loop longer than 3 s come into this race.
        time.sleep(3 + phase * (31 if side.endswith("stock") else 3))
        # The sbatch calls wait 3 s longer if they straddle a whole second. Each run does so equally often.
        _wait_for_fraction(5 * phase % 1)
        began = time.time()
        site.submit_evenly(layout, jobs=50)
        site.wait_for_addresses(1000)
        return _figures(site, began, time.time())


def _install(site, side, phase, boot, choices=1):
    """Returns how long an instance takes to boot."""
    _wait_for_fraction(phase)
    site.install({"r": (4, site.standin.types[:choices])}, phase)
    if side.endswith("stock"):
        # Slurm's 31 s power-save loop and 30 s job check begin together. A longer boot sets them apart.
        boot += 30 * (5 * phase % 1)
    site.boot_in(boot)
    return boot


def _wait_for_fraction(phase):
    """Slurm schedules on the whole second, but its power-save loop ticks a second apart from its start."""
    time.sleep((phase - time.time()) % 1)


def _job_start(site, run):
    path = site.directory / "starts"
    site.wait_until(lambda: path.exists() and path.read_text().count("\n") >= run, patience=900, pause=1)
    return float(path.read_text().split()[run - 1])


def _figures(site, began, ended, boot=0):
    calls = Counter(call.action for call in site.standin.calls if began <= call.at <= ended)
    return {"wait": ended - began - boot, "boot": boot, "calls": dict(calls)}
