"""With a cursor, the export gives each run once: whatever the journal learns late, and whatever crashes."""

import itertools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from pytest import approx

from slurm_burst.cli import main
from tests.harness.offline import INSTALLED
from tests.harness.users import CHECKOUT
from tests.reports.test_cost import HOUR, MIDNIGHT, MINUTE, job
from tests.reports.test_export import Exporter, cluster
from tests.standins import bq

__all__ = ["cluster"]


def new(cluster, *fields):
    records = cluster.records("--cursor", cluster.directory.parent / "cursor")
    return [tuple(record[field] for field in fields) if fields else record["job_id"] for record in records]


def test_an_end_that_is_recorded_late_a_requeue_and_a_wrapped_id_each_come_once(cluster):
    cluster.see(1.1 * HOUR, job(1, "RUNNING", "a", 10), job(2, "COMPLETED", "b", 10, 30 * MINUTE))
    assert (new(cluster), new(cluster)) == ([2], [])
    cluster.restart()
    cluster.see(2 * HOUR, job(1, "COMPLETED", "a", 10, 20), job(2, "COMPLETED", "b", 10, 30 * MINUTE))
    assert new(cluster) == [1]
    cluster.see(3.1 * HOUR, job(1, "FAILED", "a", 2.5 * HOUR, 2.6 * HOUR, submitted=2 * HOUR, restarts=1))
    cluster.see(4.1 * HOUR, job(2, "TIMEOUT", "a", 3.5 * HOUR, 3.6 * HOUR, submitted=3 * HOUR, user="bob"))
    assert (new(cluster, "job_id", "state"), new(cluster)) == ([(1, "FAILED"), (2, "TIMEOUT")], [])


def test_a_run_waits_until_nothing_more_can_be_charged_to_it(cluster):
    for node in "abc":
        cluster.instance(node, node, 6, 0, 1, 0, ended_at=None, is_static=node == "c")
    ended = [job(id, "COMPLETED", node, 0, HOUR) for id, node in enumerate("abc", 1)]
    cluster.see(HOUR + 10, *ended)
    assert new(cluster) == []  # the hour is not over
    cluster.see(2.1 * HOUR, *ended)
    assert new(cluster, "job_id", "cost") == [(3, 6)]  # nobody pays for a static node's idle time
    assert [(r["cost"] // 1, r["cost_is_final"]) for r in cluster.records()[:2]] == [(12, False)] * 2
    cluster.see(3.1 * HOUR, job(4, "RUNNING", "b", 2.5 * HOUR))
    assert new(cluster, "job_id", "cost") == [(2, 15)]

    cluster.now = 10 * HOUR  # no daemon runs, and the instance has ended meanwhile
    assert new(cluster) == []
    cluster.instance("a", "a", 6, 0, 1, 3 * HOUR)  # the other controller's guess, before it lists the cloud
    cluster.see(10 * HOUR)
    assert 1 not in new(cluster)
    cluster.instance("a", "a", 6, 0, 1, 4 * HOUR, why_ended="terminated")
    cluster.see(10.1 * HOUR)
    assert new(cluster, "job_id", "cost") == [(1, 24)]


def made_up_story(chance):
    """Instances and runs, with times in minutes. Each job runs in turn on any nodes, up to three times."""
    instances, runs = [], []
    for node in "abc":
        moments = sorted(chance.sample(range(300), 4))
        instances += [(node, *life, chance.random() < 0.2) for life in (moments[:2], moments[2:])]
    for id in range(6):
        moments = sorted(chance.sample(range(1, 300), 3 * chance.randint(1, 3)))
        for run in range(len(moments) // 3):
            runs.append((id, run, chance.choice(("a", "b", "c", "bc")), *moments[3 * run : 3 * run + 3]))
    return instances, runs


@pytest.mark.parametrize("seed", range(3))
def test_what_the_cursor_gives_as_time_passes_is_what_a_later_export_has(cluster, seed):
    chance, given = random.Random(seed), []
    instances, runs = made_up_story(chance)
    moments = {t for _, *life, _ in instances for t in life} | {t for run in runs for t in run[3:]}
    for now in sorted({*moments, 600}):
        for node, start, end, is_static in instances:
            if now in (start, end):
                more = {"why_ended": "idle"} if now == end else {"ended_at": None}
                times = (start * MINUTE, start * MINUTE + 1, end * MINUTE)
                cluster.instance(f"{node}{start}", node, start + 1, *times, is_static=is_static, **more)
        shown = {}
        for id, restarts, nodes, allocated, start, end in (run for run in runs if run[3] <= now):
            state = "CONFIGURING" if now < start else "RUNNING" if now < end else "PREEMPTED"
            times = (allocated if now < start else start, end, allocated)
            shown[id] = job(id, state, nodes, *(t * MINUTE for t in times), restarts=restarts)
        cluster.see(now * MINUTE, *shown.values())
        if now == 600 or chance.random() < 0.4:
            given += cluster.records("--cursor", cluster.directory / "cursor")
    later = {record["id"]: record for record in cluster.records()}
    assert sorted(record["id"] for record in given) == sorted(later) and len(later) == len(runs)
    for record in given:
        figures = {key: approx(record[key], abs=1e-6) for key in ("cost", "priced_cost", "node_hours")}
        assert later[record["id"]] == record | figures


def test_another_journal_with_the_runs_in_another_order_repeats_none(cluster, tmp_path):
    jobs = [job(id, "COMPLETED", "a", 1, end) for id, end in enumerate((50, 40, 30, 20, 10))]
    cluster.see(2 * HOUR, *jobs[1:4])
    assert new(cluster) == [3, 2, 1]
    other = Exporter(tmp_path / "other")
    with closing(other.journal):
        other.see(2 * HOUR, *reversed(jobs))
        assert (new(other), new(other), new(cluster)) == ([4, 0], [], [])


def test_a_journal_that_is_behind_the_other_controllers_exports_nothing(cluster, tmp_path):
    cluster.journal.write(lambda db: db.execute("UPDATE sharing SET directory = ?", (str(tmp_path),)))
    cluster.see(2 * HOUR, job(1, "COMPLETED", "a", 1, 2))
    (tmp_path / "shared.json").write_text(json.dumps({"journal": "another", "host": "backup"}))
    assert new(cluster) == []
    assert "incomplete: this controller's journal is behind, since backup" in cluster.run().output
    (tmp_path / "shared.json").write_text(json.dumps({"journal": cluster.journal.id}))
    assert new(cluster) == [1]


def finish(cluster, ids):
    cluster.see(3 * HOUR + 5 * max(ids), *(job(id, "COMPLETED", "a", 1, 2 + id) for id in ids))
    cluster.journal.close()  # a child of fork must not inherit SQLite's locks


def start(cluster, place, prepare=lambda: None):
    """Runs an export to a directory in a child process, and returns its pid."""
    if pid := os.fork():
        return pid
    try:
        prepare()
        options = [f"--config={cluster.config}", f"--cursor={place}/cursor", f"--directory={place}/out"]
        main(["export", *options], standalone_mode=False)
        os._exit(0)
    except Exception as error:
        os._exit(1 if type(error).__name__ == "ClickException" else 2)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def take(place):
    """Removes the finished files, as whatever reads them may do at any time, and returns their jobs."""
    ids = []
    for path in sorted(place.glob("out/jobs-*")):
        ids += [json.loads(line)["job_id"] for line in path.read_text().splitlines()]
        path.unlink()
    return ids


STEPS = ("execute", "executemany", "flush", "fsync", "replace", "unlink")


def die_before_step(number):
    """A step is a call by which the export may change a file."""
    steps = itertools.count()

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in STEPS:
            is_ours = "reports/export" in frame.f_code.co_filename or "pathlib" in frame.f_code.co_filename
            if is_ours and next(steps) == number:
                os.kill(os.getpid(), signal.SIGKILL)

    return lambda: sys.setprofile(watch)


def test_a_kill_at_any_step_loses_and_repeats_nothing(cluster, tmp_path):
    finish(cluster, [1, 2])
    cluster.export()  # so that no child has to import it
    for step in itertools.count():
        (place := tmp_path / str(step)).mkdir()
        status, taken = wait(start(cluster, place, die_before_step(step))), take(place)
        cluster.export(f"--cursor={place}/cursor", f"--directory={place}/out")
        assert (taken + take(place), list(place.glob("out/*"))) == ([1, 2], []), step
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert step > 15


def test_exports_at_once_share_the_runs_out_in_private_files(cluster, tmp_path):
    finish(cluster, range(300))
    assert [wait(pid) for pid in [start(cluster, tmp_path) for _ in range(4)]] == [0] * 4
    made = [tmp_path / "cursor", tmp_path / "out", *tmp_path.glob("out/*")]
    assert [path.stat().st_mode & 0o777 for path in made] == [0o600, 0o700, 0o600]
    assert take(tmp_path) == list(range(300))


@pytest.mark.parametrize("full", ["directory", "cursor"])
def test_a_full_disk_loses_nothing(cluster, tmp_path, full):
    """A limit on the size of files stands in for it. The cursor hits it first once it is the larger file."""
    earlier = range(3000 if full == "cursor" else 1)
    finish(cluster, earlier)
    assert (wait(start(cluster, tmp_path)), take(tmp_path)) == (0, list(earlier))
    later = range(4000, 4002 if full == "cursor" else 4100)
    finish(cluster, later)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (33_000, 33_000))  # noqa: E731
    assert (wait(start(cluster, tmp_path, limit)), take(tmp_path)) == (1, [])
    assert (wait(start(cluster, tmp_path)), take(tmp_path)) == (0, list(later))
    assert list(tmp_path.glob("out/*")) == []


def test_the_cursor_stays_put_if_standard_output_is_full(cluster, tmp_path):
    finish(cluster, [1])
    command = [
        INSTALLED / "slurm-burst",
        "export",
        "--config",
        cluster.config,
        "--cursor",
        tmp_path / "cursor",
    ]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "Error: cannot write to standard output: No space left on device\n",
    )
    assert new(cluster) == [1]


class BigQuery:
    def __init__(self, directory, monkeypatch):
        self.path = directory / "bigquery.json"
        self.path.write_text(json.dumps({"jobs": {}, "rows": [], "faults": []}))
        (directory / "bq").write_text(f'#!/bin/sh\nexec {sys.executable} -IS {bq.__file__} "$@"\n')
        (directory / "bq").chmod(0o755)
        monkeypatch.setenv("PATH", str(directory))  # so that the real bq can never be found
        monkeypatch.setenv("BIGQUERY_STATE", str(self.path))
        self.options = [f"--cursor={directory}/cursor", f"--directory={directory}/out", "--bigquery=p:d.jobs"]

    def __getitem__(self, key):
        return json.loads(self.path.read_text())[key]

    def set(self, **values):
        self.path.write_text(json.dumps(json.loads(self.path.read_text()) | values))


@pytest.mark.parametrize("fault", ["never sent", "job fails", "answer lost", "still running"])
def test_bigquery_gets_each_run_once_whatever_becomes_of_a_load(cluster, tmp_path, monkeypatch, fault):
    bigquery = BigQuery(tmp_path, monkeypatch)
    cluster.instance("i", "a", 1, 0, 1, 9, why_ended="idle")
    finish(cluster, [1])
    bigquery.set(faults=[fault])
    assert "1 of 1 files were not loaded" in cluster.run(*bigquery.options).output
    if fault == "answer lost":
        bigquery.set(show_fails=True)
        assert "Already Exists" in cluster.run(*bigquery.options).output
        bigquery.set(show_fails=False)
    if fault == "still running":
        assert "is still running" in cluster.run(*bigquery.options).output
        bigquery.set(jobs=dict.fromkeys(bigquery["jobs"], {"state": "DONE"}))  # noqa: RUF024
    finish(cluster, [2])
    (tmp_path / "out/jobs-of-my-own.jsonl").touch()
    cluster.export(*bigquery.options)
    assert sorted(row["id"] for row in bigquery["rows"]) == [f"hpc1/{id}/{MIDNIGHT}" for id in (1, 2)]
    assert [path.name for path in tmp_path.glob("out/*")] == ["jobs-of-my-own.jsonl"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_units_and_their_command_loads_the_table(cluster, tmp_path, monkeypatch):
    units = [tmp_path / f"slurm-burst-export.{kind}" for kind in ("service", "timer")]
    for unit in units:
        text = (CHECKOUT / "systemd" / unit.name).read_text().replace("/opt/slurm-burst/bin", str(INSTALLED))
        unit.write_text(text.replace("/var/lib/slurm-burst-export", str(tmp_path)))
    verify = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert verify.returncode == 0 and "slurm-burst" not in verify.stdout + verify.stderr

    bigquery, lines = BigQuery(tmp_path, monkeypatch), units[0].read_text().replace("\\\n", "").splitlines()
    for line in lines:
        if line.startswith("Environment="):
            monkeypatch.setenv(*line.replace("PROJECT:", "project:").split("=")[1:])
    (command,) = (os.path.expandvars(line).split() for line in lines if line.startswith("ExecStart="))
    finish(cluster, [1])
    cluster.export(*command[2:])
    assert [row["job_id"] for row in bigquery["rows"]] == [1]
