"""A report that may mislead says so, to an admin and to a user, in each of its forms."""

import io
import json
import sys

import pytest
from click.testing import CliRunner

from slurm_burst.cli import main
from slurm_burst.reports import own_cost
from tests.reports import test_export
from tests.reports.test_cost import DAY, HOUR, job

cluster = test_export.cluster


def warnings(cluster, *period):
    """What `cost` and the two kinds of export print on standard error."""
    commands = (["cost"], ["export"], ["export", "--format=focus"])
    results = [CliRunner().invoke(main, [*each, f"--config={cluster.config}", *period]) for each in commands]
    assert not any(result.exit_code for result in results)
    return [result.stderr for result in results]


@pytest.mark.parametrize("jobs", [[], [job(1, "COMPLETED", "a", DAY, DAY + HOUR)]])
def test_a_period_warns_only_if_some_of_its_costs_were_pruned(cluster, tmp_path, jobs):
    cluster.history = 2 * DAY
    cluster.instance("old", "a", 6, DAY, DAY + 1, DAY + 3 * HOUR, why_ended="idle")
    cluster.instance("new", "a", 6, 5 * DAY, 5 * DAY + 1, 5 * DAY + HOUR, why_ended="idle")
    cluster.see(DAY + 4 * HOUR, *jobs)
    assert warnings(cluster, "--since=2023-01") == [""] * 3
    cluster.see(6 * DAY, job(2, "COMPLETED", "a", 5 * DAY, 5 * DAY + 60))
    assert all("before 2024-03-05" in text for text in warnings(cluster, "--since=2024-03"))
    assert "sync.history" in json.loads(cluster.text("--json"))["incomplete"]
    for period in (["--since=2024-03-03"], ["--since=2024-02", "--until=2024-03-02"]):
        assert warnings(cluster, *period) == [""] * 3
    result = cluster.run("--cursor", tmp_path / "cursor")
    assert (result.stderr, json.loads(result.stdout)["job_id"]) == ("", 2)


def test_amounts_from_before_a_change_of_currency_are_named(cluster):
    cluster.instance("euros", "a", 6, 0, 1, DAY + HOUR)  # it keeps its price until it ends
    cluster.see(HOUR)
    assert warnings(cluster, "--since=2024-03") == [""] * 3
    cluster.restart(currency="JPY")
    cluster.see(2 * HOUR)
    cluster.instance("yen", "a", 900, 2 * DAY, 2 * DAY + 1, 3 * DAY)
    cluster.see(4 * DAY)
    for since in ("2024-03", "2024-03-02"):
        assert all("was EUR until 2024-03-01T02:00" in text for text in warnings(cluster, f"--since={since}"))
    assert "EUR" in json.loads(cluster.text("--json"))["mixed_currencies"]
    assert warnings(cluster, "--since=2024-03-03") == [""] * 3


@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]])
def test_a_user_gets_the_warnings_that_an_admin_gets(cluster, monkeypatch, form):
    def ask_daemon(state_dir, command, patience, **question):
        with monkeypatch.context() as patch:
            patch.setattr("os.nice", lambda _: 0)
            patch.setattr("sys.argv", ["", str(state_dir), "ann"])
            patch.setattr("sys.stdin", io.StringIO(json.dumps(question)))
            patch.setattr("sys.stdout", io.StringIO())
            own_cost.main()
            return json.loads(sys.stdout.getvalue())

    cluster.journal.change(lambda db: db.execute("UPDATE sharing SET backlog_from = 'x'"))
    monkeypatch.setattr("slurm_burst.journal.reader.is_private", lambda _: True)
    monkeypatch.setattr(own_cost, "ask_for_report", ask_daemon)
    result = CliRunner().invoke(main, ["cost", f"--config={cluster.config}", *form])
    assert "still reading" in result.stderr and "Warning" not in result.stdout
