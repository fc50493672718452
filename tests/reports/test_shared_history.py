"""Two controllers that share their history, against one that was always in charge."""

import json
import random
from contextlib import ExitStack, closing
from functools import partial

import pytest
from click.testing import CliRunner
from pytest import approx

from slurm_burst.cli import main
from slurm_burst.journal import books, history_files, runs
from slurm_burst.journal.lifetimes import InstanceRow
from slurm_burst.journal.shared import Shared, SharedFiles
from slurm_burst.journal.sharing import Sharing
from tests.reports.test_chargeback import spend
from tests.reports.test_cost import DAY, HOUR, MIDNIGHT, Cluster, job


class Pair:
    """`witness` sees everything, and shares nothing."""

    def __init__(self, directory, stack):
        self._directory, self._stack, self._count = directory, stack, 0
        self.files = directory / "slurm-burst"
        self.store = SharedFiles({"StateSaveLocation": str(directory)}, directory, read_only=False)
        self.witness, self.now, self.history = self.new_host(), 0, 400 * DAY
        self.take_over(self.new_host())

    def new_host(self):
        self._count += 1
        (directory := self._directory / str(self._count)).mkdir()
        host = Cluster(directory)
        self._stack.enter_context(closing(host.journal))
        return host

    def take_over(self, host):
        self.host, self._sharing = host, Sharing(self.store.load().history)
        host.history = self.history
        host.journal.change(self._sharing.catch_up)
        host.journal.change(partial(runs.note_read, now=MIDNIGHT + self.now))
        host.restart()
        self.store.save(Shared(journal=host.journal.id))

    def instance(self, *row):
        for each in (self.host, self.witness):
            each.instance(*row)

    def see(self, now, *jobs):
        self.now = now
        for each in (self.host, self.witness):
            each.see(now, *jobs)
        self.host.journal.change(partial(self._sharing.share, now=MIDNIGHT + now))

    def catch_up(self):
        while self.host.journal.query(books.has_backlog):
            self.see(self.now + 5)
        for each in (self.host, self.witness):
            each.journal.change(partial(books.settle, now=MIDNIGHT + self.now, effort=1e9))

    def assert_same_spend(self):
        assert spend(self.host, end=self.now) == approx(spend(self.witness, end=self.now))

    def run_jobs(self, chance, first_id, count, meanwhile=lambda: None):
        """Each has a node to itself, which boots first and idles afterwards."""
        for id in range(first_id, first_id + count):
            launch = self.now + chance.choice((60, 3 * HOUR, DAY))
            start, end = launch + 100, launch + chance.choice((200, 2 * HOUR, DAY))
            gone, account = end + chance.choice((300, 3 * HOUR)), chance.choice("xyz")
            self.instance(f"i{id}", "a", id, launch, start, None)
            for now, state in ((launch, "CONFIGURING"), (start, "RUNNING"), (end, "COMPLETED")):
                self.see(now, job(id, state, "a", min(now, start), end, submitted=launch, account=account))
                meanwhile()
            self.see(gone - 1)
            meanwhile()
            self.instance(f"i{id}", "a", id, launch, start, gone)
            self.see(gone)


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setattr(history_files, "_FULL_SIZE", 1500)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    with ExitStack() as stack:
        yield Pair(tmp_path, stack)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_spend_is_whole_at_once_after_any_takeover_and_the_reports_become_alike(pair, seed):
    chance, hosts = random.Random(seed), [pair.host, pair.new_host()]

    def maybe_take_over():
        if chance.random() < 0.15:
            hosts.reverse()
            if chance.random() < 0.3:
                hosts[0] = pair.new_host()
            pair.take_over(hosts[0])
        pair.assert_same_spend()

    pair.run_jobs(chance, 1, 10, maybe_take_over)
    pair.catch_up()
    pair.assert_same_spend()
    view = ("job", "--apportion", "--limit=0", "--until=2024-05")
    assert pair.host.totals(*view) == approx(pair.witness.totals(*view), abs=1e-5)


def test_a_grant_outlasts_the_history_on_a_controller_that_stood_by_all_that_time(pair):
    chance, first = random.Random(1), pair.host
    pair.history = DAY
    pair.instance("left open", "b", 1, 0, 1, None)
    pair.see(HOUR, job(99, "RUNNING", "b", 1, account="x"))
    pair.take_over(pair.new_host())
    pair.instance("left open", "b", 1, 0, 1, 2 * HOUR)
    pair.see(2 * HOUR, job(99, "COMPLETED", "b", 1, 2 * HOUR, account="x"))
    pair.run_jobs(chance, 1, 12)
    assert len(list(pair.files.glob("history-0*"))) <= 4
    assert not list(pair.files.glob("history-00000001*"))
    for host in (first, pair.new_host()):
        pair.take_over(host)
        pair.assert_same_spend()
        pair.catch_up()
        pair.assert_same_spend()


@pytest.mark.parametrize("lost", ["first", "damaged", "every log", "summary", "last lines", "all"])
def test_no_account_gains_from_a_lost_shared_file(pair, lost):
    pair.run_jobs(random.Random(2), 1, 6)
    pair.see(pair.now + DAY)
    log = sorted(pair.files.glob("history-0*"))
    summary = pair.files / "history-summary.json"
    for path in {"first": log[:1], "every log": log, "summary": [summary], "all": [*log, summary]}.get(
        lost, ()
    ):
        path.unlink()
    if lost == "damaged":
        log[1].write_bytes(log[1].read_bytes()[:-30])
    if lost == "last lines":
        log[-1].write_bytes(log[-1].read_bytes()[:-30])
    if lost in ("all", "last lines"):  # the journal restores these
        pair.take_over(pair.host)
        pair.see(pair.now + 5)
    pair.take_over(pair.new_host())
    pair.assert_same_spend()
    pair.catch_up()
    pair.assert_same_spend()


def test_cost_says_when_its_journal_is_behind_and_where_to_run_it(pair, monkeypatch):
    def complaint(host):
        result = CliRunner().invoke(main, ["cost", f"--config={host.config}", "--json"])
        assert json.loads(result.stdout).get("incomplete", "") in result.stderr
        return result.stderr

    first = pair.host
    pair.run_jobs(random.Random(3), 1, 6)
    assert complaint(first) == ""
    monkeypatch.setattr("socket.gethostname", lambda: "ctl2")
    pair.take_over(pair.new_host())
    assert "behind, since ctl2 was in charge last; run this there" in complaint(first)
    assert "still reading older jobs" in complaint(pair.host)
    pair.catch_up()
    assert complaint(pair.host) == ""
    assert {path.stat().st_mode & 0o777 for path in pair.files.glob("history-*")} == {0o600}


def test_a_controller_that_takes_over_learns_of_a_change_of_currency(pair):
    pair.run_jobs(random.Random(3), 1, 1)
    pair.host.restart(currency="JPY")
    pair.run_jobs(random.Random(3), 2, 2)
    pair.take_over(pair.new_host())
    pair.host.restart(currency="JPY")
    pair.catch_up()
    assert "was EUR" in json.loads(pair.host.text("--json"))["mixed_currencies"]


def test_the_shared_ledger_grows_by_the_same_for_each_change_of_a_spot_price(pair):
    row = InstanceRow(
        "i", "a", "q/r", "c", "r", "z", "t", "spot", 2.0, 1.0, None, None, None, "", "p", False, ""
    )
    for hour in range(40 * 24):  # into the next month's file
        row = row._replace(earlier_prices=f"{row.earlier_prices}{MIDNIGHT + hour * HOUR}:{hour} ")
        pair.store.add_lifetimes([row], MIDNIGHT + hour * HOUR)
    march, _ = sorted(pair.files.glob("ledger-*"))
    assert march.stat().st_size < 31 * 24 * 150
    march.unlink()
    assert pair.store.lifetimes() == {"i": row}
    pair.store.add_lifetimes([row := row._replace(earlier_prices="5:1 ")], MIDNIGHT)  # the clock was set back
    assert pair.store.lifetimes() == {"i": row}


def test_the_shared_history_gets_an_instances_prices_once_it_has_ended(pair):
    def history_after(hour, end):
        prices = "".join(f"{MIDNIGHT + each * HOUR}:{each} " for each in range(1, hour))
        pair.host.instance("i", "a", hour, 0, 1, end, earlier_prices=prices)
        pair.see(hour * HOUR)
        return b"".join(path.read_bytes() for path in pair.files.glob("history-*.jsonl"))

    assert history_after(1, None) == history_after(2, None) == history_after(3, None)
    assert f"{MIDNIGHT + 3 * HOUR}:3 ".encode() in history_after(4, 4 * HOUR)


def test_release_0_3_finds_its_own_columns_in_the_shared_ledger(pair):
    row = InstanceRow(
        "i", "a", "q/r", "c", "r", "z", "t", "spot", 2.0, 1.0, None, None, None, "", "p", True, "5:1 "
    )
    pair.store.add_lifetimes([row], MIDNIGHT)
    (ledger,) = pair.files.glob("ledger-*")
    assert list(row[:14]) in map(json.loads, ledger.read_text().split("\n")[1:])
    with ledger.open("a") as file:  # that release ends the instance
        file.write("\n" + json.dumps(row._replace(ended_at=9.0)[:14]))
    assert pair.store.lifetimes() == {"i": row._replace(ended_at=9.0)}
