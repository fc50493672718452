"""What the daemon tells systemd: that it is ready, and the level of each line of its log."""

import re
import signal
import time
from pathlib import Path

from tests.e2e.steps import queues, resource, status
from tests.harness import offline


def test_the_status_is_true_as_soon_as_the_daemon_is_ready(site):
    site.start(queues(q=resource(site.local.source())), daemon=False)
    site.start_daemon()
    assert (status(site)["health"], status(site)["daemon"]["role"]) == ("healthy", "active")

    site.stop_daemon()
    site.stop_slurmctld()
    site.slurm.configure({"MessageTimeout": 100})
    began = time.monotonic()
    site.start_daemon()
    assert time.monotonic() - began < 40  # a call to Slurm is given 45 s
    shown = status(site)
    assert (shown["health"], shown["daemon"]["running"], list(shown["problems"])) == ("down", True, ["Slurm"])
    site.stop_daemon(how=signal.SIGKILL)


def test_lines_for_the_journal_carry_their_level_and_no_time(site):
    site.ec2.denied = {"list"}
    site.start(queues(q=resource(site.ec2.source())), daemon=False)

    def errors_in(log, journal):
        path = site.directory / "log" / log
        path.touch()
        stream = Path(journal or path).stat()
        environment = site.environment | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        daemon = site.slurm.spawn(log, [str(offline.INSTALLED / "slurm-burst-sync"), "--once"], environment)
        site.wait_until(lambda: not daemon.running)
        return [line for line in path.read_text().splitlines() if "cannot list instances" in line]

    assert errors_in("journal.log", None)[0].startswith("<3>aws us-east-1: cannot list instances")
    # A hook inherits the variable from slurmctld, and the daemon that it starts writes to a file.
    assert re.match(r"\d{4}-\S+ \[error +\] aws us-east-1", errors_in("file.log", "/dev/null")[0])
