"""When a grant's warnings are given, and what becomes of the site's program."""

import json
import math
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from slurm_burst.config.load import parse_config
from slurm_burst.core.money.grants import Balance
from slurm_burst.daemon import warning_program
from slurm_burst.daemon.balance_writer import Balances
from slurm_burst.daemon.grant_warnings import FILE_NAME, SUBJECT, GrantWarner
from slurm_burst.daemon.problems import Problems
from tests.slurm.cluster import config_text


class Daemon:
    """A warner with what it needs of a daemon. Its background work runs only in `finish_programs`."""

    def __init__(self, directory, program=None):
        text = json.loads(config_text("scontrol", directory / "slurm.conf"))
        text["grant_warnings"] = {"program": str(program)} if program else {}
        self.config = parse_config(json.dumps(text).encode(), "/etc/slurm-burst.yaml")
        self.directory, self.time, self._entries, self._work = directory, 0, [], []
        self.log, self.problems = self._entries.append, Problems(lambda entry: None)
        runner = SimpleNamespace(submit=lambda *job: self._work.append(job))
        self.ports = SimpleNamespace(runner=runner, steady_clock=lambda: self.time)
        self.warner = GrantWarner(self)

    def warnings_at(self, spent, limit=100, start=0, account="physics"):
        """The thresholds that a pass with this balance warns of."""
        self._entries.clear()
        balance = Balance(account, limit, False, start, math.inf, spent, 50)
        self.warner.note(Balances(self.config, 0, [balance], self.directory))
        return [int(entry.reason["percent"]) for entry in self._entries]

    def finish_programs(self):
        while self._work:
            work, done = self._work.pop()
            done(work())


def program(directory, script):
    (path := directory / "program").write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_each_threshold_warns_once_also_after_a_refund_and_a_restart(tmp_path):
    daemon = Daemon(tmp_path)
    assert [daemon.warnings_at(spent) for spent in (0, 79.9, 80, 90, 10, 85)] == [[], [], [80], [], [], []]
    assert Daemon(tmp_path).warnings_at(100) == [100]
    assert Daemon(tmp_path).warnings_at(100, account="biology") == [80, 100]


def test_a_daemon_that_takes_charge_again_repeats_nothing_of_the_others(tmp_path):
    primary, backup = Daemon(tmp_path), Daemon(tmp_path)
    assert primary.warnings_at(80) == [80]
    primary.warner.forget()
    assert backup.warnings_at(100) == [100]
    assert primary.warnings_at(100) == []


def test_a_raised_grant_and_a_new_period_warn_again_and_a_lowered_grant_does_not(tmp_path):
    daemon = Daemon(tmp_path)
    assert daemon.warnings_at(100) == [80, 100]
    assert daemon.warnings_at(100, limit=200) == []
    assert daemon.warnings_at(160, limit=200) == [80]
    assert daemon.warnings_at(160, limit=190) == []
    assert daemon.warnings_at(160, limit=190, start=86400) == [80]


def test_a_grant_of_nothing_warns_of_nothing(tmp_path):
    assert Daemon(tmp_path).warnings_at(0, limit=0) == []


def test_a_damaged_record_warns_again_and_an_unwritable_one_is_shown(tmp_path):
    (tmp_path / FILE_NAME).write_text('{"given": [')
    assert Daemon(tmp_path).warnings_at(80) == [80]
    daemon = Daemon(tmp_path / "absent")
    assert [daemon.warnings_at(80), daemon.warnings_at(80)] == [[80], []]
    assert SUBJECT in daemon.problems.current
    (tmp_path / "absent").mkdir()
    assert (daemon.warnings_at(80), daemon.problems.current) == ([], {})
    assert Daemon(tmp_path / "absent").warnings_at(80) == []


def test_the_program_gets_an_accounts_name_only_as_data_and_no_credentials(tmp_path):
    daemon = Daemon(tmp_path, program(tmp_path, f'{{ echo "arguments=$#"; env; }} >{tmp_path}/got'))
    daemon.warnings_at(81.5, account="$(false); 'größe'\nSLURM_BURST_LIMIT=9")
    daemon.finish_programs()
    got = dict(line.split("=", 1) for line in (tmp_path / "got").read_text().splitlines())
    assert got["SLURM_BURST_ACCOUNT"] == "$(false); 'größe' SLURM_BURST_LIMIT=9"
    figures = [got[f"SLURM_BURST_{name}"] for name in ("PERCENT", "LIMIT", "SPENT", "CURRENCY", "UNTIL")]
    assert (got["arguments"], figures) == ("0", ["80", "100.00", "81.50", "USD", ""])
    assert "AWS_SECRET_ACCESS_KEY" not in got


def test_a_program_that_fails_is_shown_and_tried_again_until_it_works_also_after_a_restart(tmp_path):
    path = program(tmp_path, f"echo >>{tmp_path}/tries; echo no mail today; exit 3")
    daemon = Daemon(tmp_path, path)
    for daemon.time in (0, 59, 60, 179):
        daemon.warnings_at(100)
        daemon.finish_programs()
    assert (tmp_path / "tries").read_text() == "\n\n"
    problem = daemon.problems.current[SUBJECT]
    assert problem.message() == "grant_warnings.program exited with 3: no mail today"
    assert problem.redacted().message() == "grant_warnings.program exited with 3"

    program(tmp_path, f"echo $SLURM_BURST_PERCENT >>{tmp_path}/sent")
    for daemon in (Daemon(tmp_path, path), Daemon(tmp_path, path)):
        assert daemon.warnings_at(100) == []
        daemon.finish_programs()
    assert sorted((tmp_path / "sent").read_text().split()) == ["100", "80"]


def test_a_program_that_hangs_is_killed_with_its_children(tmp_path):
    path = program(tmp_path, "sleep 600 & echo $!; wait")
    failure = warning_program.run(path, {}, timeout=1)
    assert failure.outcome == "was killed after 1 s"
    state, deadline = Path(f"/proc/{int(failure.output)}/cmdline"), time.monotonic() + 30
    while state.exists() and state.read_bytes():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("name", ["absent", "."])
def test_a_program_that_cannot_start_is_a_failure(tmp_path, name):
    assert warning_program.run(tmp_path / name, {}).outcome.startswith("did not start")
