"""The ledger, fed as passes feed it, against sums worked out here."""

import csv
import io
import json
import random
import sqlite3
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from pytest import approx

from slurm_burst.backends.types import Instance, Location, Status
from slurm_burst.cli import main
from slurm_burst.core.instances.record import InstanceRecord
from slurm_burst.core.jobs.index import JobIndex
from slurm_burst.core.state import State
from slurm_burst.daemon.run_recorder import RunRecorder
from slurm_burst.journal.lifetimes import row_of
from slurm_burst.journal.store import Journal
from slurm_burst.slurm.types import Job, Node

MIDNIGHT = 1_709_251_200  # 2024-03-01
MINUTE, HOUR, DAY = 60, 3600, 86400


class Cluster:
    """Times are seconds since MIDNIGHT."""

    def __init__(self, directory):
        self.directory, self.config = directory, directory / "slurm-burst.yaml"
        self.config.write_text("state_dir: .\n")
        self.journal, self.history = Journal(directory / "journal.db"), 400 * DAY
        self.journal.load()
        self.nodes = {name: Node(name, frozenset(), cpus=96, memory_mib=9600, gpus=8) for name in "abc"}
        self.settings = {"SelectTypeParameters": "CR_CORE_MEMORY"}
        self.slurm = SimpleNamespace(settings=lambda: self.settings)
        self.restart()

    def restart(self, currency="EUR"):
        config = SimpleNamespace(sync=self, currency=currency, checks_jobs=False)
        self.ledger = RunRecorder(SimpleNamespace(ports=self, config=config, state=State()))

    def instance(self, id, node, price, since, registered, until, **more):
        instance = Instance(id, "z", "t", "spot", Status.GONE, 0, "", "", "")
        end = 0 if until is None else MIDNIGHT + until
        times = {"registered_at": registered and MIDNIGHT + registered, "billed_until": end}
        where = {"resource": f"queue-{node}/r", "node": node, "price": price}
        record = InstanceRecord(
            instance, Location("c", "r"), 0, billed_from=MIDNIGHT + since, **where, **times
        )
        self.journal.write_lifetimes([row_of(record)._replace(**more)])

    def see(self, now, *jobs, has_queue=True):
        index = JobIndex({each.id: each for each in jobs})
        snapshot = SimpleNamespace(now=MIDNIGHT + now, nodes=self.nodes, job_index=index, has_queue=has_queue)
        self.ledger.note(SimpleNamespace(snapshot=snapshot))
        self.journal.save(State())

    def text(self, *options):
        result = CliRunner().invoke(main, ["cost", "--config", str(self.config), "--since=2024-03", *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    def totals(self, by, *options):
        rows = json.loads(self.text(f"--by={by}", "--json", *options))["rows"]
        return {row[by]: row["total"] for row in rows}


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    with closing(cluster.journal):
        yield cluster


def job(id, state, nodes, start, end=0, submitted=0, user="ann", **more):
    times = {"submitted_at": submitted, "started_at": start, "ends_at": end}
    return Job(id, state, tuple(nodes), user=user, **{k: MIDNIGHT + v for k, v in times.items()}, **more)


def test_a_scripted_day_gives_the_costs_worked_out_by_hand(cluster):
    cluster.instance("broken", "a", 6, 0, 0, 10 * MINUTE)
    cluster.instance("shared", "a", 6, 10 * MINUTE, 20 * MINUTE, 6 * HOUR)
    cluster.instance("reclaimed", "b", 2, 8 * HOUR, 8.5 * HOUR, 10 * HOUR)
    cluster.instance("overnight", "c", 4, 22 * HOUR, 22.5 * HOUR, 26 * HOUR)
    cluster.see(1, job(1, "CONFIGURING", "a", 0), job(9, "CONFIGURING", "a", 0))
    cluster.see(HOUR, job(1, "RUNNING", "a", HOUR), job(9, "CANCELLED", "a", 0, 30 * MINUTE))
    cluster.see(2 * HOUR, job(1, "RUNNING", "a", HOUR), job(2, "RUNNING", "a", 2 * HOUR, user="bob", cpus=3))
    cluster.restart()
    cluster.see(
        5.1 * HOUR,
        job(1, "COMPLETED", "a", HOUR, 3 * HOUR),
        job(2, "COMPLETED", "a", 2 * HOUR, 4 * HOUR, user="bob", cpus=3),
        job(3, "COMPLETED", "a", 5 * HOUR, 5 * HOUR),
        job(8, "COMPLETED", ["on-premises"], HOUR, 2 * HOUR),
    )
    cluster.see(9 * HOUR, job(4, "RUNNING", "b", 9 * HOUR, user="bob"))
    forecast = {"start": 9.9 * HOUR, "end": 99 * HOUR}
    cluster.see(9.9 * HOUR, job(4, "COMPLETING", "b", **forecast, user="bob", restarts=1))
    cluster.see(10.2 * HOUR, job(4, "PENDING", "", 0, submitted=10 * HOUR, user="bob", restarts=1))
    again = {"submitted": 10 * HOUR, "user": "bob", "restarts": 1}
    cluster.see(25.1 * HOUR, job(4, "COMPLETED", ["c", "on-premises"], 23 * HOUR, 25 * HOUR, **again))

    for now in (25.2 * HOUR, 30 * HOUR):  # before and after the last hours are rolled up
        cluster.see(now)
        alone, with_bob, waste = 6, 6 / 4, 1 + (1 + 1 + 2) + (4 + 12 + 1 + 2 + 4)
        bob = 6 * 3 / 4 + 6
        assert cluster.totals("job") == {"1": alone + with_bob, "2": bob, "3": 0, "4": 10, "(no job)": waste}
        assert cluster.totals("user") == {"ann": 7.5, "bob": bob + 10, "(no job)": waste}
        assert cluster.totals("queue") == {"queue-a": 36, "queue-b": 4, "queue-c": 16}
        assert cluster.totals("day") == {"2024-03-01": 48, "2024-03-02": 8}
        total = json.loads(cluster.text("--json"))["total"]
        assert [total[part] for part in ("jobs", "boot", "idle", "failed", "total")] == [28, 4, 23, 1, 56]
    half_hour = cluster.totals("job", "--since=2024-03-01T02:45", "--until=2024-03-01T03:15")
    assert half_hour == {"1": 6 / 4 / 4, "2": 6 * 3 / 4 / 4 + 6 / 4}


@pytest.mark.parametrize("seed", range(4))
def test_any_period_agrees_with_counting_minute_by_minute(cluster, seed):
    chance, jobs, minutes = random.Random(seed), [], 3 * 24 * 60
    prices = {node: chance.uniform(0.1, 9) for node in "abc"}
    for node, price in prices.items():
        cluster.instance(node, node, price, 0, 7 * MINUTE, minutes * MINUTE)
    for id in range(1, 40):
        start, nodes = chance.randrange(7, minutes), chance.sample("abc", chance.randint(1, 3))
        end = min(minutes, start + chance.choice((0, 5, 59, 61, 2000)))
        cpus = len(nodes) * chance.randint(1, 8)
        jobs.append(job(id, "COMPLETED", nodes, start * MINUTE, end * MINUTE, cpus=cpus))
        # The books run ahead, so most jobs are news about hours that were rolled up.
        cluster.see(id * 2 * HOUR, jobs[-1])
    for _ in range(4):
        first, last = sorted(chance.sample(range(minutes), 2))
        expected = Counter()
        for moment in range(MIDNIGHT + first * MINUTE, MIDNIGHT + last * MINUTE, MINUTE):
            running = [j for j in jobs if j.started_at <= moment < j.ends_at]
            for node, price in prices.items():
                shares = {str(j.id): j.cpus / len(j.nodes) for j in running if node in j.nodes} or {
                    "(no job)": 1
                }
                expected.update({id: price / 60 * s / sum(shares.values()) for id, s in shares.items()})
        stamps = (f"2024-03-{1 + m // 1440:02}T{m // 60 % 24:02}:{m % 60:02}" for m in (first, last))
        period = [f"--{key}={stamp}" for key, stamp in zip(("since", "until"), stamps, strict=True)]
        found = cluster.totals("job", "--limit=0", *period)
        assert {id: cost for id, cost in found.items() if cost} == approx(dict(expected), abs=1e-5)
        top = cluster.totals("job", "--limit=3", *period)
        dearest = [id for id, _ in expected.most_common() if id.isdigit()][:3]
        assert list(top)[: len(dearest)] == dearest
        whole = approx(sum(prices.values()) * (last - first) / 60, abs=1e-5)
        assert [sum(top.values()), sum(cluster.totals("day", *period).values())] == [whole, whole]
        lines = cluster.text("--by=queue", *period).splitlines()[3:7]
        *rows, total = ([int(c.replace(".", "").replace("-", "0")) for c in x.split()[1:6]] for x in lines)
        assert [sum(column) for column in zip(*rows, strict=True)] == total
        assert [sum(row[:4]) for row in rows] == [row[4] for row in rows]
        cluster.see(4 * DAY)


def test_an_unknown_price_is_never_zero_and_counts_once_it_is_learnt(cluster):
    cluster.instance("priced", "a", 1, 0, 1, HOUR)
    cluster.instance("unpriced", "b", None, 0, 1, 2 * HOUR)
    cluster.see(DAY + HOUR, job(1, "COMPLETED", "b", HOUR, 2 * HOUR))
    assert cluster.totals("queue") == {"queue-a": 1, "queue-b": None}
    assert cluster.totals("job") == {"1": None, "(no job)": None}
    assert "1.00 + unknown" in cluster.text()
    assert [row["total"] for row in csv.DictReader(io.StringIO(cluster.text("--csv")))] == [
        "1.000000",
        "unknown",
    ]
    cluster.instance("unpriced", "b", 3, 0, 1, 2 * HOUR)
    for now in (DAY + HOUR, DAY + 2 * HOUR):  # before and after the books catch up
        cluster.see(now)
        assert cluster.totals("queue") == {"queue-a": 1, "queue-b": 6}


def test_users_text_stays_text_in_a_spreadsheet_and_a_terminal(cluster):
    cluster.instance("i", "a", 1, 0, 1, HOUR)
    cluster.see(HOUR, job(1, "COMPLETED", "a", 1, HOUR, account=' =1+1;@A1,"x"\n\x1b[2J'))
    row = next(csv.DictReader(io.StringIO(cluster.text("--by=account", "--csv"))))
    assert row["account"] == "'=1+1;'@A1,\"x\" [2J"
    assert '=1+1;@A1,"x" [2J ' in cluster.text("--by=account")


def test_a_wrapped_id_is_another_job_and_a_forgotten_job_ends_when_last_seen(cluster):
    cluster.instance("i", "a", 1, 0, 1, 9 * HOUR)
    cluster.see(2 * HOUR, job(7, "RUNNING", "a", HOUR))
    cluster.restart()
    cluster.see(4 * HOUR)
    cluster.see(9 * HOUR, job(7, "COMPLETED", "a", 5 * HOUR, 8 * HOUR, submitted=5 * HOUR, user="bob"))
    rows = json.loads(cluster.text("--by=job", "--json"))["rows"]
    assert [(row["job"], row["user"], row["total"]) for row in rows[:2]] == [("7", "bob", 3), ("7", "ann", 1)]


def test_history_is_pruned(cluster):
    cluster.instance("i", "a", 1, 0, 1, 2 * DAY)
    cluster.see(3 * DAY, job(1, "COMPLETED", "a", 1, HOUR), job(2, "COMPLETED", "a", 2 * HOUR, 25 * HOUR))
    cluster.history = 3 * DAY
    cluster.see(4 * DAY)
    assert cluster.totals("job") == {"2": 1, "(no job)": 23}
    with closing(sqlite3.connect(cluster.directory / "journal.db")) as db:
        for table in ("runs", "job_hours", "job_totals"):
            assert db.execute(f"SELECT DISTINCT job FROM {table}").fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("option", "words"),
    [("--since=yesterday", "is not a time"), ("--since=2999-01", "is empty"), ("--csv", "not both")],
)
def test_a_wrong_option_is_named(cluster, option, words):
    result = CliRunner().invoke(main, ["cost", "--config", str(cluster.config), "--json", option])
    assert result.exit_code
    assert words in result.output
