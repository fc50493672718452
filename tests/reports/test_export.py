"""What `slurm-burst export` says of jobs and charges. test_export_cursor.py has how they are delivered."""

import csv
import io
import json
import random
import re
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest
from click.testing import CliRunner
from pytest import approx

from slurm_burst.cli import main
from tests.harness.users import CHECKOUT
from tests.reports.test_cost import DAY, HOUR, MIDNIGHT, MINUTE, Cluster, job


class Exporter(Cluster):
    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        super().__init__(directory)
        self.config.write_text("cluster: hpc1\nstate_dir: .\n")

    def run(self, *options):
        return CliRunner().invoke(main, ["export", "--config", str(self.config), *map(str, options)])

    def export(self, *options):
        result = self.run(*options)
        assert result.exit_code == 0, result.output
        return result.stdout_bytes.decode()

    def records(self, *options):
        return [json.loads(line) for line in self.export(*options).splitlines()]

    def rows(self, *options):
        return list(csv.DictReader(io.StringIO(self.export(*options), newline="")))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The export's clock shows `cluster.now`, which `see` moves on."""
    cluster = Exporter(tmp_path / "state")
    cluster.now, see = 0, cluster.see

    def see_and_set_clock(now, *jobs):
        cluster.now = now
        see(now, *jobs)

    cluster.see = see_and_set_clock
    monkeypatch.setattr("time.time", lambda: MIDNIGHT + cluster.now + 0.5)
    with closing(cluster.journal):
        yield cluster


def test_a_record_has_what_sacct_would_tell_with_its_instances_and_cost(cluster):
    cluster.instance("failed", "a", 6, 0, 0, 10 * MINUTE)
    cluster.instance("i-a", "a", 6, 10 * MINUTE, 20 * MINUTE, 2 * HOUR)
    cluster.instance("i-b", "b", 3, 0, 20 * MINUTE, 2 * HOUR, type="big")
    cluster.instance("next", "a", 6, 2 * HOUR, 2.5 * HOUR, 3 * HOUR)
    more = {"name": "fold", "account": "bio", "partitions": ("gpu",), "qos": "high", "tres": "cpu=2,node=2"}
    more |= {"array_id": 5, "array_task": "0"}
    cluster.see(1, job(7, "CONFIGURING", "ab", 0, **more))
    cluster.see(4 * HOUR, job(7, "FAILED", "ab", 30 * MINUTE, HOUR, exit_code="3:0", **more))
    cluster.see(2 * DAY, job(8, "RUNNING", "c", DAY))
    place = {"cloud": "c", "cloud_account": "default", "region": "r", "zone": "z", "capacity": "spot"}
    (record,) = cluster.records()
    assert record == {
        "id": f"hpc1/7/{MIDNIGHT}",
        **{"cluster": "hpc1", "job_id": 7, "array_job_id": 5, "array_task_id": 0, "restarts": 0},
        **{"name": "fold", "user": "ann", "account": "bio", "partition": "gpu", "qos": "high"},
        **{"state": "FAILED", "exit_code": "3:0", "nodes": "a,b", "tres": "cpu=2,node=2"},
        **{"submitted_at": "2024-03-01T00:00:00Z", "allocated_at": "2024-03-01T00:00:00Z"},
        **{"started_at": "2024-03-01T00:30:00Z", "ended_at": "2024-03-01T01:00:00Z", "elapsed_seconds": 1800},
        **{"cost": 18, "priced_cost": 18, "currency": "EUR", "node_hours": 4, "cost_is_final": True},
        "instances": [
            {"id": "i-a", "node": "a", "type": "t", **place},
            {"id": "i-b", "node": "b", "type": "big", **place},
        ],
    }
    (row,) = cluster.rows("--format=csv")
    assert (row["instance_id"], row["instance_type"], row["instance_cloud"]) == ("i-a i-b", "t big", "c")
    assert (row["cost"], row["array_task_id"], row["tres"]) == ("18.0", "0", "cpu=2,node=2")

    schema = json.loads((CHECKOUT / "etc/bigquery-schema.json").read_text())
    assert [field["name"] for field in schema] == list(record)
    assert [field["name"] for field in schema[-1]["fields"]] == list(record["instances"][0])
    assert cluster.records("--since=2024-03-01T01:00") == [record]
    assert cluster.records("--until=2024-03-01T01:00") == []


def test_a_job_that_is_cancelled_during_a_boot_has_no_start_and_pays_for_the_boot(cluster):
    cluster.instance("i", "a", 6, 1, 0, 30 * MINUTE + 1)
    cluster.see(1, job(1, "CONFIGURING", "a", 0))
    cluster.see(HOUR, job(1, "CANCELLED", "a", 0, 10 * MINUTE))
    (record,) = cluster.records()
    assert (record["started_at"], record["elapsed_seconds"], record["cost"]) == (None, 0, 3)
    assert [each["id"] for each in record["instances"]] == ["i"]
    (row,) = cluster.rows("--format=csv")
    assert {name for name in row if not row[name]} == {name for name in record if record[name] is None}


def test_each_run_of_a_requeued_job_has_its_own_instance_and_cost(cluster):
    cluster.instance("reclaimed", "a", 60, 0, 2 * MINUTE, 12 * MINUTE)
    cluster.instance("second", "a", 60, 15 * MINUTE, 20 * MINUTE, 100 * MINUTE)
    again = {"submitted": 12 * MINUTE, "restarts": 1}
    cluster.see(1, job(1, "CONFIGURING", "a", 0))
    cluster.see(3 * MINUTE, job(1, "RUNNING", "a", 2 * MINUTE))
    cluster.see(16 * MINUTE, job(1, "CONFIGURING", "a", 15 * MINUTE, **again))
    cluster.see(2 * HOUR, job(1, "COMPLETED", "a", 20 * MINUTE, 90 * MINUTE, **again))
    found = [(r["state"], r["restarts"], r["instances"][0]["id"], r["cost"]) for r in cluster.records()]
    assert found == [("REQUEUED", 0, "reclaimed", 12), ("COMPLETED", 1, "second", 85)]


def test_each_run_is_charged_to_its_own_account_at_its_own_price(cluster):
    cluster.instance("dear", "a", 60, 0, 1, 10 * MINUTE)
    cluster.instance("cheap", "b", 6, 15 * MINUTE, 15 * MINUTE, 25 * MINUTE)
    cluster.instance("other", "c", 12, 0, 1, 10 * MINUTE)
    again = {"submitted": 12 * MINUTE, "restarts": 1, "account": "cpu"}
    cluster.see(11 * MINUTE, job(1, "NODE_FAIL", "a", 0, 10 * MINUTE, account="gpu"))
    cluster.see(20 * MINUTE, job(2, "COMPLETED", "c", 0, 10 * MINUTE, account="bio"))
    for now in (30 * MINUTE, 4 * HOUR):  # before and after the hour is rolled up
        cluster.see(now, job(1, "COMPLETED", "b", 15 * MINUTE, 25 * MINUTE, **again))
        assert {r["account"]: r["cost"] for r in cluster.records()} == {"gpu": 10, "bio": 2, "cpu": 1}
        for by, expected in (
            (["--by=account"], [("1", "gpu", 10), ("1", "cpu", 1), ("(other jobs)", "bio", 2)]),
            ([], [("1", "gpu,cpu", 11), ("(other jobs)", "", 2)]),
        ):
            rows = json.loads(cluster.text("--by=job", *by, "--limit=1", "--json"))["rows"]
            assert [(row["job"], row["account"], row["total"]) for row in rows] == expected


def test_a_run_is_kept_while_idle_time_is_charged_to_it(cluster):
    cluster.history = 2 * DAY
    cluster.instance("i", "a", 1, 0, 1, DAY + HOUR)
    cluster.see(3 * DAY, job(1, "COMPLETED", "a", 1, DAY - HOUR, account="bio"))
    (row,) = json.loads(cluster.text("--by=job", "--by=account", "--apportion", "--json"))["rows"]
    assert (row["user"], row["account"], row["total"]) == ("ann", "bio", 1)


def test_output_never_replaces_a_cursor_or_its_side_files(cluster, tmp_path):
    cluster.see(HOUR, job(1, "COMPLETED", "a", 1, 2))
    cluster.export("--cursor", cursor := tmp_path / "cursor")
    before = cursor.read_bytes()
    for path in (cursor, f"{cursor}-journal", cluster.directory / "journal.db-wal"):
        assert "SQLite" in cluster.run("--output", path).stderr
    assert cursor.read_bytes() == before


def test_an_unknown_price_is_never_shown_as_a_cost(cluster):
    cluster.instance("priced", "a", 2, 0, 1, HOUR)
    cluster.instance("unpriced", "b", None, 0, 1, HOUR)
    cluster.see(2 * HOUR, job(1, "COMPLETED", "ab", 0, HOUR))
    assert [(record["cost"], record["priced_cost"]) for record in cluster.records()] == [(None, 2)]
    assert [row["cost"] for row in cluster.rows("--format=csv")] == ["unknown"]
    charges = cluster.rows("--format=focus")
    assert sorted((float(c["BilledCost"]), float(c["x_UnpricedHours"])) for c in charges) == [(0, 1), (2, 0)]


NAMES = ["=cmd|' /C calc'!A0", "\t@SUM(1)", "a;+1", 'two\r\n-lines,"', "\x1b[2J\u2028\x00", "r\ufffdé😀"]


def test_users_text_stays_text(cluster):
    cluster.instance("i", "a", 1, 0, 1, HOUR)
    jobs = [job(n, "COMPLETED", "a", 1, 9 + n, user=x, name=x, account=x) for n, x in enumerate(NAMES)]
    cluster.see(2 * HOUR, *jobs)
    assert [record["name"] for record in cluster.records()] == NAMES
    assert re.fullmatch(r"([ -~]+\n){6}", cluster.export())
    for format in ("csv", "focus"):
        rows = cluster.rows(f"--format={format}")
        assert len(rows) == len(cluster.export(f"--format={format}").splitlines()) - 1 >= len(NAMES)
        cells = [piece for row in rows for cell in row.values() for piece in cell.split(";")]
        assert [c for c in cells if c.lstrip().startswith(tuple("=+-@")) or not c.isprintable()] == []
        assert "r\ufffdé😀" in cells


def made_up_days(cluster, seed):
    """Each node has instances in turn, with jobs that overlap. A third of the jobs are requeued."""
    chance, runs = random.Random(seed), []
    for node in "abc":
        moments = sorted(chance.sample(range(1, 2 * DAY, MINUTE), 6))
        for start, end in zip(moments[::2], moments[1::2], strict=True):
            kind = {"type": chance.choice("st"), "is_static": chance.random() < 0.2}
            cluster.instance(f"{node}{start}", node, chance.uniform(1, 9), start, start + 30, end, **kind)
            for _ in range(3):
                id, who = len(runs) + 1, {"account": chance.choice("xyz"), "cpus": chance.randint(1, 8)}
                times = sorted(chance.sample(range(start, min(end, start + 3 * HOUR)), 4))
                runs.append(job(id, "PREEMPTED", node, *times[:2], submitted=start, **who))
                if chance.random() < 0.3:
                    runs.append(job(id, "COMPLETED", node, *times[2:], submitted=times[1], restarts=1, **who))
    return sorted(runs, key=lambda run: run.ends_at)


@pytest.mark.parametrize("seed", range(4))
def test_records_and_charges_add_up_to_what_cost_reports(cluster, seed):
    runs = made_up_days(cluster, seed)
    for run in runs:
        cluster.see(run.ends_at - MIDNIGHT, run)
    cluster.see(2 * DAY + HOUR)
    if seed % 2:  # as after late news, which leaves most hours to be worked out again
        with closing(sqlite3.connect(cluster.directory / "journal.db")) as db, db:
            db.execute("UPDATE books SET settled_until = ?", (MIDNIGHT + 9 * HOUR,))
    records, by_job = cluster.records(), Counter()
    for record in records:
        by_job[str(record["job_id"])] += record["cost"]
    expected = cluster.totals("job", "--apportion", "--limit=0")
    expected.pop("(no job)", None)
    assert len({record["id"] for record in records}) == len(runs)
    assert dict(by_job) == approx(expected, abs=1e-5)

    for period in ([], ["--since=2024-03-01T07:13:05", "--until=2024-03-02T19:47"]):
        charges, by_account = cluster.rows("--format=focus", *period), Counter()
        for charge in charges:
            by_account[charge["SubAccountId"] or "(no job)"] += float(charge["BilledCost"])
        assert dict(by_account) == approx(cluster.totals("account", "--apportion", *period), abs=1e-5)
        total = json.loads(cluster.text("--json", *period))["total"]["total"]
        assert sum(by_account.values()) == approx(total, abs=1e-6)


def test_a_journal_of_release_0_3_is_exported_before_its_sums_are_apportioned(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.db")) as db:
        db.executescript((CHECKOUT / "tests/core/journal-format-2.sql").read_text())
        db.executescript(f"""
            DELETE FROM instances;
            INSERT INTO instances VALUES
                ('i', 'n', 'q/r', 'aws', 'r', 'z', 't', 'spot', 4, 3600, 3601, 7200, 14400, '');
            INSERT INTO runs VALUES (1, 1, 1, 1, '', 'ann', 'x', 0, 'COMPLETED', 'n', 1, 3600, 7200, 10800);
            INSERT INTO totals VALUES (3600, 3600, 'q', 'boot', '', '', 4, 3600, 0),
                (3600, 7200, 'q', 'jobs', 'ann', 'x', 4, 3600, 0),
                (3600, 10800, 'q', 'idle', '', '', 4, 3600, 0);
            INSERT INTO job_hours VALUES (1, 1, 7200, 4, 3600, 0);
            UPDATE books SET settled_until = {int(time.time()) // HOUR * HOUR};
        """)
    cluster = Exporter(tmp_path)
    with closing(cluster.journal):
        (record,) = cluster.records()
    assert (record["name"], record["instances"][0]["cloud_account"], record["cost"]) == (None, None, 12)


# The columns whose feature level is Mandatory in FOCUS 1.2. Only the last two may be null for usage.
MANDATORY = """BilledCost BillingAccountId BillingCurrency BillingPeriodEnd BillingPeriodStart ChargeCategory
    ChargeDescription ChargePeriodEnd ChargePeriodStart ContractedCost EffectiveCost InvoiceIssuerName
    ListCost PricingQuantity PricingUnit ProviderName PublisherName ServiceCategory ServiceName
    BillingAccountName ChargeClass"""


def test_charges_follow_focus_and_say_that_they_are_estimates(cluster):
    cluster.instance("i", "a", 2, 30 * DAY, 30 * DAY + 1, 31.5 * DAY)
    cluster.see(32 * DAY, job(1, "COMPLETED", "a", 30 * DAY, 31.5 * DAY, account="bio"))
    march, april = cluster.rows("--format=focus", "--since=2024-03-31T06:00")
    assert [name for name in MANDATORY.split() if not march[name]] == ["ChargeClass"]
    assert all(re.fullmatch("(x_)?[A-Z][A-Za-z]+", name) for name in march)
    assert list(march) == sorted(march, key=lambda name: name.startswith("x_"))
    times = ("BillingPeriodStart", "ChargePeriodStart", "ChargePeriodEnd", "BillingPeriodEnd")
    assert [[charge[name] for name in times] for charge in (march, april)] == [
        ["2024-03-01T00:00:00Z", "2024-03-31T06:00:00Z", "2024-04-01T00:00:00Z", "2024-04-01T00:00:00Z"],
        ["2024-04-01T00:00:00Z", "2024-04-01T00:00:00Z", "2024-04-02T00:00:00Z", "2024-05-01T00:00:00Z"],
    ]
    assert (float(march["BilledCost"]), float(march["PricingQuantity"])) == (36, 18)
    assert (march["BillingCurrency"], march["PricingCategory"]) == ("EUR", "Dynamic")
    assert march["x_IsEstimate"] == "true" and "estimate" in march["ChargeDescription"]
    assert cluster.rows("--format=focus") == [april]


def test_a_file_named_csv_holds_csv_unless_a_format_is_given(cluster, tmp_path):
    cluster.see(HOUR, job(1, "COMPLETED", "a", 1, 2))
    path = tmp_path / "Jobs.CSV"
    cluster.export("--output", path)
    assert path.read_bytes().decode() == cluster.export("--format=csv")
    cluster.export("--output", path, "--format=jsonl")
    assert path.read_text() == cluster.export()


def test_a_file_is_private_and_a_failed_export_leaves_the_last_one(cluster, tmp_path):
    cluster.see(HOUR, job(1, "COMPLETED", "a", 1, 2))
    path = tmp_path / "jobs.jsonl"
    path.write_text("old")
    cluster.export("--output", path)
    assert (path.read_text(), path.stat().st_mode & 0o777) == (whole := cluster.export(), 0o600)
    (cluster.directory / "journal.db").unlink()
    assert "there is no" in cluster.run("--output", path).output
    assert (path.read_text(), list(tmp_path.glob(".*"))) == (whole, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cursor=c --format=focus", "--cursor is for jobs"),
        ("--cursor=c --output=o", "would replace earlier records"),
        ("--directory=d", "needs --cursor"),
        ("--cursor=c --bigquery=p:d.t", "needs --cursor and --directory"),
        ("--cursor=c --directory=d --bigquery=p:d.t --format=csv", "only --format jsonl"),
        ("--cursor=c --directory=d --bigquery=PROJECT:DATASET.TABLE", "not a BigQuery table"),
        ("--cursor=c --directory=d --bigquery=", "not a BigQuery table"),
        ("--since=soon", "is not a time"),
        ("--since=2024-03-02 --until=2024-03-01", "period is empty"),
        ("--output=missing/o", "cannot write missing/o"),
        ("--output=link", "not a regular file"),
        ("--output=state/journal.db", "slurm-burst's own"),
        ("--cursor=missing/c", "cannot use the cursor missing/c"),
        ("--cursor=state/slurm-burst.yaml", "not a database"),
        ("--cursor=state/journal.db", "is not a cursor"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(cluster, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("elsewhere")
    cluster.see(HOUR, job(1, "COMPLETED", "a", 1, 2))
    result = cluster.run(*options.split())
    assert result.exit_code and message in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "state"]
    assert len(cluster.records()) == 1
