"""What `pause` and `unpause` ask for and say. A thread stands in for the daemon."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from slurm_burst.cli import main
from slurm_burst.hooks import spool
from slurm_burst.reports.slurm import Slurm
from tests.config.test_load import SAMPLE

CPU = {"scope": "queue", "name": "cpu", "note": "by ann: new image"}
GONE = {"scope": "queue", "name": "old", "note": "by bob"}


class Controller:
    def __init__(self, directory):
        self.directory = directory
        (directory / "slurm-burst.yaml").write_text(f"{SAMPLE}state_dir: .\n")
        self.publish(paused_for=[])

    def publish(self, **status):
        daemon = {"running": True, "pid": os.getpid(), "role": "active", "last_pass_at": time.time()}
        (self.directory / "status.json").write_text(json.dumps({"daemon": daemon, **status}))

    def run(self, line):
        arguments = ["--config", str(self.directory / "slurm-burst.yaml"), *line.split()]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    def requests(self):
        return list(self.directory.glob("requests/*.json"))

    def answer(self, line, **status):
        """Runs a command, and publishes this status for its request. Returns the request and the output."""
        with ThreadPoolExecutor() as pool:
            running = pool.submit(self.run, line)
            while not self.requests():
                assert not running.done(), running.result().output
                time.sleep(0.01)
            (path,) = self.requests()
            request = json.loads(path.read_text())
            self.publish(**status)
            path.unlink()
            assert running.result().exit_code == 0
            return request, running.result().output


@pytest.fixture
def controller(tmp_path, monkeypatch):
    monkeypatch.setattr(Slurm, "in_charge", lambda self: True)
    monkeypatch.setattr(spool, "wake", lambda state_dir: True)
    return Controller(tmp_path)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pause --queue cpuu", "there is no queue 'cpuu' in the config; did you mean cpu?"),
        ("pause --queue cpu,batch", "there is no queue 'batch' in the config; use one of cpu"),
        ("pause --queue=", "there is no queue '' in the config"),
        ("pause --cloud gcp", "there is no cloud 'gcp' in the config; use one of aws"),
        ("pause --queue aws", "aws is a cloud, so write --cloud aws"),
        ("pause --queue cpu --cloud aws", "give only one of"),
        ("unpause --cloud awz", "did you mean aws?"),
        ("unpause --cluster --queue cpu", "give only one of"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_asked(controller, line, complaint):
    result = controller.run(line)
    assert result.exit_code and complaint in result.output
    assert controller.requests() == []


def test_a_cloud_is_paused_with_its_note_however_its_name_is_typed(controller):
    pauses = [{"scope": "cloud", "name": "aws", "note": ""}]
    request, said = controller.answer("pause --cloud AWS no credits", paused_for=pauses)
    assert (request["kind"], request["scope"], request["names"]) == ("pause_scope", "cloud", ["aws"])
    assert request["why"].endswith(": no credits") and "`slurm-burst unpause --cloud aws`" in said


def test_a_reason_that_starts_with_a_queues_name_pauses_everything_and_says_so(controller):
    request, said = controller.answer("pause cpu upgrade", paused="by ann", paused_for=[])
    assert request["kind"] == "pause" and "`slurm-burst pause --queue cpu`" in said


def test_everything_can_be_paused_while_the_config_is_broken(controller):
    (controller.directory / "slurm-burst.yaml").write_text("state_dir: .\nqueues: [broken\n")
    assert controller.answer("pause bad edit", paused="by ann", paused_for=[])[0]["kind"] == "pause"


def test_a_queue_that_has_left_the_config_can_be_unpaused_and_the_other_pauses_are_named(controller):
    controller.publish(paused_for=[CPU, GONE])
    request, said = controller.answer("unpause --queue old", paused_for=[CPU])
    assert request["names"] == ["old"] and "queue cpu are paused (by ann: new image)" in said


def test_unpause_says_which_pauses_it_ended(controller):
    controller.publish(paused_for=[CPU])
    assert "queue cpu (by ann: new image)" in controller.answer("unpause", paused_for=[])[1]
    assert "queue cpu were not paused" in controller.answer("unpause --queue cpu", paused_for=[])[1]


def test_a_daemon_of_an_earlier_release_is_not_asked_for_what_it_would_ignore(controller):
    controller.publish(paused="")
    assert "restart" in controller.run("pause --queue cpu").output
    assert controller.requests() == []
    assert controller.answer("pause", paused="by ann")[0]["kind"] == "pause"
