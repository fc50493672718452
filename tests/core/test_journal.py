import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from slurm_burst.backends.types import Cause, Health, Instance, Location, Offering, Status
from slurm_burst.journal.events import Event
from slurm_burst.journal.store import FORMAT, Journal, JournalError
from slurm_burst.plan.memory import Backoff, Breaker, Catalog, Launch, Memory, Requeue, Tracked

WHERE = Location("aws", "us-east-1", (("profile", "hpc"),))
OFFERING = Offering("c6i.large", "us-east-1a", "spot")
INSTANCE = Instance(
    *("i-1", "us-east-1a", "c6i.large", "spot", Status.RUNNING, 100.0, "0123456789ab", "token-1", "source-1"),
    addresses={"private": "10.0.0.1"},
)
RECORDS = {
    "instances": {
        "i-1": Tracked(
            INSTANCE, WHERE, 99.0, "q/r", "n1", price=0.5, bound_at=101.0, health=Health("", 900.0)
        )
    },
    "launches": {
        "token-2": Launch("source-1", "q/r", WHERE, (OFFERING,), ("n2", "n3"), (7,), True, 0.5, 500.0)
    },
    "backoffs": {
        "source-1": Backoff("source-1", OFFERING, Cause.OVER_QUOTA, "Limit: ünï", 2, 1, 100.0, 160.0)
    },
    "breakers": {"q/r": Breaker(failures=2, words="no munge key")},
    "requeues": {"7": Requeue(7, "lost n1", 120.0, 0, ("i-1",))},
    "shielded": {"8": 130.0},
    "catalogs": {"source-1": Catalog((OFFERING,), (None,), True)},
}


def full_memory():
    return Memory(**{kind: dict(records) for kind, records in RECORDS.items()})


def count(path, table):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "journal.db"
    with closing(Journal(path)) as journal:
        journal.add(Event(100.0, "info", "launch", "asked", ("n1",), (7,)))
        journal.save(full_memory())
    return path


def test_what_is_saved_comes_back_and_only_its_owner_can_read_it(path):
    assert Journal(path).load() == full_memory()
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_journal_of_each_released_format_opens_whole(tmp_path, number):
    """The dumps were written by the release that had that format. They never change."""
    path = tmp_path / "journal.db"
    with closing(sqlite3.connect(path)) as db:
        db.executescript((Path(__file__).parent / f"journal-format-{number}.sql").read_text("utf-8"))
    with closing(Journal(path)) as journal:
        memory = journal.load()
        journal.save(memory)
    assert memory == full_memory()
    assert [count(path, table) for table in ("instances", "events", "subjects")] == [1, 1, 2]


def test_a_journal_from_a_newer_release_is_refused_and_kept(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(JournalError, match="from a newer slurm-burst"):
        Journal(path).load()
    assert count(path, "events") == 1


def test_a_damaged_journal_is_kept_aside_and_replaced(path):
    path.write_bytes(b"garbage" * 1000)
    journal = Journal(path)
    assert journal.load() == Memory()
    journal.save(full_memory())
    assert Journal(path).load() == full_memory()
    assert path.with_name("journal.db.damaged").read_bytes().startswith(b"garbage")


def test_a_journal_that_is_deleted_in_use_is_written_again(path):
    journal = Journal(path)
    memory = journal.load()
    path.unlink()
    journal.save(memory)
    assert Journal(path).load() == full_memory()


def test_history_is_pruned_but_a_running_instance_is_not(path):
    journal = Journal(path)
    memory = journal.load()
    journal.add(Event(300.0, "info", "gone", "recent"))
    journal.prune(before=200.0)
    journal.save(memory)
    assert [count(path, table) for table in ("instances", "events", "subjects")] == [1, 1, 0]
