import sqlite3
from contextlib import closing
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, get_args, get_origin

import pytest

from slurm_burst.backends.types import Cause, Health, Instance, Location, Offering, Refusal, Status
from slurm_burst.core import reasons
from slurm_burst.core.capacity.record import Backoff, Breaker, PricedOfferings
from slurm_burst.core.instances.record import InstanceRecord, Lifecycle
from slurm_burst.core.jobs.record import CheckedRun, Losses, Requeue, Restriction
from slurm_burst.core.launches.record import Launch
from slurm_burst.core.reason import Reason
from slurm_burst.core.state import State
from slurm_burst.journal import migrations, reader
from slurm_burst.journal.events import LoggedEvent
from slurm_burst.journal.migrations import JournalError
from slurm_burst.journal.records import CODECS
from slurm_burst.journal.store import Journal


def said(text):
    return reasons.FROM_EARLIER_RELEASE(text=text)


WHERE = Location("aws", "us-east-1", (("profile", "hpc"),))
OFFERING = Offering("c6i.large", "us-east-1a", "spot")
INSTANCE = Instance(
    *("i-1", "us-east-1a", "c6i.large", "spot", Status.RUNNING, 100.0, "0123456789ab", "token-1", "source-1"),
    addresses={"private": "10.0.0.1"},
)
RECORDS = {
    "instances": {
        "i-1": InstanceRecord(
            INSTANCE,
            WHERE,
            99.0,
            Lifecycle.BOUND,
            "q/r",
            "n1",
            price=0.5,
            bound_at=101.0,
            health=Health("", 900.0),
            billed_from=99.0,
        )
    },
    "launches": {
        "token-2": Launch("source-1", "q/r", WHERE, (OFFERING,), ("n2", "n3"), (7,), True, 0.5, 500.0)
    },
    "backoffs": {
        "source-1": Backoff("source-1", OFFERING, Refusal(Cause.OVER_QUOTA, "Limit: ünï"), 2, 1, 100.0, 160.0)
    },
    "breakers": {"q/r": Breaker(failure_count=2, last_failure=said("no munge key"))},
    "requeues": {7: Requeue(7, said("lost n1"), 120.0, 0, waits_for=("i-1",))},
    "shielded": {8: 130.0},
    "catalogs": {"source-1": PricedOfferings((OFFERING,), (None,), True)},
}


def full_state():
    state = State()
    for kind, records in RECORDS.items():
        CODECS[kind].records_in(state).update(records)
    return state


def count(path, table):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "journal.db"
    with closing(Journal(path)) as journal:
        journal.add(LoggedEvent(100.0, "info", "launch", said("asked"), ("n1",), (7,)))
        journal.save(full_state())
    return path


def test_what_is_saved_comes_back_and_only_its_owner_can_read_it(path):
    assert Journal(path).load() == full_state()
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", range(1, migrations.current_format() + 1))
def test_a_journal_of_each_released_format_opens_whole(tmp_path, number):
    """The dumps were written by the release that had that format. They never change."""
    path = tmp_path / "journal.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript((Path(__file__).parent / f"journal-format-{number}.sql").read_text("utf-8"))
    with closing(Journal(path)) as journal:
        state = journal.load()
        journal.save(state)
    assert state == full_state()
    assert [count(path, table) for table in ("instances", "events", "subjects")] == [1, 1, 2]


def filled(kind):
    """A value of this type in which no field has its default."""
    if kind is Reason:
        return reasons.LOST_NODE(node="n1", cause=reasons.BOOT_TIMEOUT(timeout=7.0)).until(7.0)
    if kind is Refusal:  # a back-off is for one offering, so it keeps no list of them
        return Refusal(Cause.MISCONFIGURED, "7", lacks="permission")
    if get_origin(kind) is Annotated:
        return 7.0
    if is_dataclass(kind):
        return kind(**{each.name: filled(each.type) for each in fields(kind)})
    arguments = [argument for argument in get_args(kind) if argument not in (type(None), ...)]
    if get_origin(kind) is tuple:
        return tuple(map(filled, arguments))
    if arguments:
        return {"key": "value"} if len(arguments) == 2 else filled(arguments[0])
    return list(kind)[-1] if issubclass(kind, Enum) else kind(7)


def test_every_field_of_every_working_record_is_stored():
    kinds = [InstanceRecord, Launch, Backoff, Breaker, PricedOfferings, Requeue, Losses, Restriction, float]
    kinds += [CheckedRun, float, str]
    for codec, kind in zip(CODECS.values(), kinds, strict=True):
        assert codec.decode(codec.encode(filled(kind)).encode()) == filled(kind)


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_a_journal_from_a_newer_release_is_refused_by_every_reader_and_left_untouched(path):
    execute(path, f"PRAGMA user_version = {migrations.current_format() + 1}")
    before = path.read_bytes(), path.stat().st_mtime_ns
    for use in (
        Journal(path).load,
        lambda: Journal(path).save(full_state()),
        lambda: Journal(None).load_copy_of(path),
        reader.reading(path.parent).__enter__,
    ):
        with pytest.raises(JournalError, match="from a newer slurm-burst"):
            use()
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


def add_a_column(db):
    db.execute("ALTER TABLE runs ADD COLUMN note TEXT NOT NULL DEFAULT 'migrated'")
    db.execute("UPDATE events SET text = upper(text)")


def test_a_migration_keeps_a_private_copy_and_runs_once(path, monkeypatch):
    old = migrations.current_format()
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, add_a_column])
    with pytest.raises(JournalError, match="restart slurm-burst-sync"), reader.reading(path.parent):
        pass
    assert [Journal(path).load() for _ in range(2)] == [full_state()] * 2
    copy = path.with_name(f"journal.db.format-{old}")
    assert [execute(each, "SELECT text FROM events") for each in (copy, path)] == [[("asked",)], [("ASKED",)]]
    assert [execute(each, "PRAGMA user_version") for each in (copy, path)] == [[(old,)], [(old + 1,)]]
    assert copy.stat().st_mode & 0o777 == 0o600
    new = path.with_name("new.db")
    Journal(new).load()
    assert (execute(new, "SELECT note FROM runs"), list(path.parent.glob("new.db.*"))) == ([], [])


def test_a_migration_that_fails_changes_nothing(path, monkeypatch):
    old = migrations.current_format()
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, add_a_column, add_a_column])
    with pytest.raises(JournalError, match=f"stays in format {old}: duplicate column"):
        Journal(path).load()
    assert execute(path, "SELECT text FROM events") == [("asked",)]
    assert execute(path, "PRAGMA user_version") == [(old,)]


@pytest.mark.parametrize(
    "text", ["'{\"since\": '", "'{}'", "''", "CAST(x'ff00' AS TEXT)", "record || ',' || record"]
)
def test_an_unreadable_working_record_costs_only_itself(path, text):
    execute(path, f"UPDATE memory SET record = {text} WHERE kind = 'requeues'")
    journal, expected = Journal(path), full_state()
    expected.jobs.requeues.clear()
    assert journal.load() == expected
    assert journal.damage == "dropped 1 unreadable record (requeues) of the journal"
    journal.save(expected)
    assert execute(path, "SELECT count(*) FROM memory WHERE kind = 'requeues'") == [(0,)]
    assert (count(path, "events"), list(path.parent.glob("*.damaged*"))) == (1, [])


def test_each_damaged_journal_is_kept_aside_and_replaced(path):
    for garbage in (b"first", b"second"):
        path.write_bytes(garbage * 1000)
        with closing(Journal(path)) as journal:
            assert journal.load() == State()
            journal.save(full_state())
    assert Journal(path).load() == full_state()
    assert [kept.read_bytes()[:5] for kept in sorted(path.parent.glob("*.damaged*"))] == [b"first", b"secon"]


def test_a_journal_that_is_deleted_in_use_is_written_again(path):
    journal = Journal(path)
    state = journal.load()
    path.unlink()
    journal.save(state)
    assert Journal(path).load() == full_state()


def test_history_is_pruned_but_a_running_instance_is_not(path):
    journal = Journal(path)
    state = journal.load()
    journal.add(LoggedEvent(300.0, "info", "gone", said("recent")))
    journal.prune(before=200.0)
    journal.save(state)
    assert [count(path, table) for table in ("instances", "events", "subjects")] == [1, 1, 0]
