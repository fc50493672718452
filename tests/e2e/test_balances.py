"""What users and admins see of grants, on real Slurm."""

import json
import os
import socket
import urllib.request
from datetime import date

import pytest

from slurm_burst.errors import BurstError
from slurm_burst.reports.correcting import correct
from tests.harness.accounting import needs_accounting
from tests.harness.site import one_queue

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as other users"),
]


def balance(site, user):
    """Waits for the daemon's first balances."""
    return json.loads(site.wait_until(lambda: site.burst_as(user, "balance", "--json").stdout, pause=1))


def spent(document):
    return {grant["account"]: grant["spent"] for grant in document["grants"]}


def metrics(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        return answer.read().decode()


def raw_answer(site, question):
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(str(site.state_dir / "why.sock"))
        daemon.sendall(question.encode())
        return json.load(daemon.makefile())


@needs_accounting
def test_users_see_their_own_grants_and_an_admin_corrects_and_is_warned(site, tmp_path):
    (program := tmp_path / "warn").write_text(f'#!/bin/sh\necho "$SLURM_BURST_MESSAGE" >>{tmp_path}/mail\n')
    program.chmod(0o755)
    grants = {
        "physics": {"total": 100},
        "optics": {"per_month": 10},
        "biology": {"total": 7, "from": "2020-01-01"},
    }
    config = one_queue(site.local.source()) | {"accounts": grants, "currency": "EUR"}
    config["grant_warnings"] = {"program": str(program)}
    site.start(config, daemon=False, accounting=True)
    site.write_config(config | {"metrics": {"port": (port := site.slurm.ports.of("metrics"))}})
    site.accounting.add_accounts(
        {"physics": "root", "optics": "physics", "biology": "root", "art": "root"},
        users={"bin": ["optics", "art"], "daemon": ["biology"]},
    )
    site.accounting.stop_slurmdbd()
    site.start_daemon()

    for account, amount, day, words in (
        ("optcs", 1, None, "Slurm has no account 'optcs'"),
        ("art", 1, None, "no grant in `accounts` pays for 'art'"),
        ("biology", 1, date(2019, 12, 31), "give a --day within its dates"),
        ("biology", 1, date.max, "is in the future"),
        ("optics", float("nan"), None, "must be a number"),
    ):
        with pytest.raises(BurstError, match=words):
            list(correct(str(site.config_path), account, amount, "why", day))
    assert (
        "only root and SlurmUser"
        in site.burst_as("bin", "correct", "optics", "--refund=1", "--note=x").stderr
    )
    assert "like 1000" in site.burst("correct", "optics", "--refund=1,000", "--note=x", check=False).stderr
    site.burst("correct", "Optics", "--charge=8.5", "--note=job 77\n\x1b[31m")
    site.burst("correct", "optics", "--refund=2", "--note=long ago", "--day=2020-01-31")
    site.wait_until(
        lambda: spent(balance(site, "root")) == {"biology": 0, "optics": 8.5, "physics": 6.5}, pause=1
    )

    own = balance(site, "bin")
    assert (spent(own), own["accounts_without_grant"]) == ({"optics": 8.5, "physics": 6.5}, ["art"])
    text = site.burst_as("bin", "balance").stdout
    assert "In EUR" in text and "+8.50  root  job 77 [31m\n" in text
    assert (spent(other := balance(site, "daemon")), other["corrections"]) == ({"biology": 0}, [])
    status = site.burst_as("daemon", "status").stdout
    assert "COMMITTED" in status and "biology" in status and "optics" not in status
    assert "optics" not in (site.state_dir / "status.json").read_text()
    assert 'slurm_burst_grant_spent{account="optics"} 8.5\n' in metrics(port)
    assert "root added 8.5 to the spend of optics: job 77" in site.burst("events").stdout

    site.stop_daemon()
    assert spent(balance(site, "root"))["optics"] == 8.5
    assert "ssh CONTROLLER slurm-burst balance" in site.burst_as("bin", "balance").stderr
    site.slurm.configure({"PrivateData": "usage,cloud"})
    site.write_include()
    site.restart_slurmctld()
    site.start_daemon()
    own = balance(site, "bin")
    assert spent(own) == {"optics": 8.5, "physics": None}
    assert [each["note"] for each in own["corrections"]] == [None, None]
    assert 'slurm_burst_grants_running_out{percent="80"} 1.0\n' in metrics(port)
    assert "optics" not in metrics(port)
    assert (tmp_path / "mail").read_text() == "account optics has spent 80% of its grant of 10\n"
    refund = ("correct", "optics", "--note=x", "--refund")
    assert "Warning" not in site.burst(*refund, "1").stdout
    assert "Warning: that is more than optics has spent" in site.burst(*refund, "500").stdout


def test_without_slurmdbd_a_user_sees_the_accounts_and_the_cost_of_their_own_jobs(site):
    config = one_queue(site.local.source(price_per_hour=3600), max_nodes=1, cpus=2)
    site.start(config | {"accounts": {"*": {"per_month": 1e6}}})
    jobs = {}
    for user, account in (("bin", "mine"), ("daemon", "theirs")):
        options = ["--parsable", "-pq", "-o/dev/null", "--time=1", f"-A{account}", "--wrap=sleep 2"]
        jobs[user] = site.run_as(user, "sbatch", *options).stdout.strip()
    for job in jobs.values():
        site.wait_for_job(job)
    site.wait_until(lambda: spent(balance(site, "bin")).get("mine"), pause=1)
    assert spent(balance(site, "bin")).keys() == {"mine"}

    report = json.loads(site.burst_as("bin", "cost", "--by=job", "--since=1d", "--json").stdout)
    assert [(row["job"], row["account"]) for row in report["rows"]] == [(jobs["bin"], "mine")]
    assert report["total"]["total"] > 0

    # The user is the caller, whatever the question says. This caller is root, who ran no job.
    question = {"command": "cost", "by": ["job"], "start": 0, "end": 4e9, "limit": 0, "apportion": False}
    question |= {"form": "csv", "user": "bin"}
    assert len(raw_answer(site, json.dumps(question))["report"].splitlines()) == 1
    for change in ({"by": ["1; --"]}, {"end": float("nan")}, {"command": "pause"}):
        assert "error" in raw_answer(site, json.dumps(question | change))
    assert "error" in raw_answer(site, '{"a":' + "[" * 1000)
    assert "Traceback" not in site.daemon_log()
