import os
import subprocess
import sys

FAILING_PASS = """
import structlog
from slurm_burst.daemon.log import start_logging

start_logging()
structlog.get_logger().info("all is well", nodes="c[1-2]")
structlog.get_logger().warning("a node is lost")
try:
    raise ValueError("first\\n<7>second")
except ValueError:
    structlog.get_logger().exception("the pass failed")
"""


def test_every_line_of_a_traceback_reaches_the_journal_as_an_error(tmp_path):
    with (tmp_path / "journal").open("w") as journal:
        stream = os.fstat(journal.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        subprocess.run([sys.executable, "-c", FAILING_PASS], stderr=journal, env=environment, check=True)
    info, warning, *error = (tmp_path / "journal").read_text().splitlines()
    assert (info, warning) == ("<6>all is well nodes=c[1-2]", "<4>a node is lost")
    assert error[:2] == ["<3>the pass failed", "<3>Traceback (most recent call last):"]
    assert error[-2:] == ["<3>ValueError: first", "<3><7>second"]
