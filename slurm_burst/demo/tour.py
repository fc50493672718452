"""The demo's story. What it shows is read from Slurm and the local cloud as it happens."""

import json
import os
import shlex
import textwrap
import time
from collections.abc import Callable, Iterator

import click

from slurm_burst import hostlist
from slurm_burst.backends.local.region import Region
from slurm_burst.backends.types import Instance, Status
from slurm_burst.demo.private_slurm import TIMEOUT, PrivateSlurm
from slurm_burst.errors import BurstError
from slurm_burst.hooks import spool
from slurm_burst.setup.installation import program

QUEUES = """\
queues:
  cloud:
    idle_time: 8s
    partition: {Default: "YES"}
    overflow: {from: [local], after: 3s}
    resources:
      small:
        nodes: node[1-4]
        sources:                # tried in order
          - {cloud: local, capacity: spot, price_per_hour: 0.03, stock: 1}
          - {cloud: local, capacity: on-demand, price_per_hour: 0.10}
"""
JOB = "#!/bin/sh\nsrun sh -c 'echo \"hello from $SLURMD_NODENAME\"'\nsleep 2\n"


class Tour:
    """The five steps of the demo, which run jobs on a private Slurm and print what happens."""

    def __init__(self, slurm: PrivateSlurm) -> None:
        self._slurm = slurm
        self._cloud = Region(slurm.directory / "cloud/here")
        self._started_at = time.monotonic()
        self._printed: dict[tuple[str, str], str] = {}
        # The user's own Slurm variables would point our programs at a real cluster.
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}
        self._environment |= slurm.environment

    def run(self) -> None:
        major, minor = self._slurm.version
        click.echo(f"A private Slurm {major}.{minor:02} in {self._slurm.directory}.")
        click.echo("Its cloud is pretend: each instance is a real slurmd on this machine.")
        _heading("1. Four cloud nodes, all off. The cheap source has only one instance to give.")
        click.echo(textwrap.indent(QUEUES, "   "))
        self._install()
        self._show_nodes()

        _heading("2. A job arrives, and a spot instance starts for it.")
        self._run_job("--nodes=1")

        _heading("3. A bigger job finds spot out of capacity, and falls back to on-demand.")
        self._run_job("--nodes=4")
        click.echo("\n   The shortage is remembered for a while, and whoever is on call can see it.\n")
        self._show("slurm-burst", "status")

        _heading("4. The nodes fall idle, and the fleet returns to zero.")
        self._follow(lambda: not self._live() and set(self._nodes().values()) == {"off"})
        self._show_nodes()

        _heading("5. The site's own node is busy, so a job that has waited there for 3 s overflows.")
        self._show("sbatch", "--partition=local", "--comment=overflow=no", "--wrap=sleep 600")
        self._run_job("--partition=local")

    def _install(self) -> None:
        here = self._slurm.directory
        settings = {
            "cluster": "demo",
            "state_dir": str(here / "burst"),
            "sync": {"interval": 1},
            "defaults": {"local": {"directory": str(here / "cloud")}},
        }
        head = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
        (here / "slurm-burst.yaml").write_text(head + QUEUES)
        (here / "hello.sh").write_text(JOB)
        self._slurm.include(
            self._slurm.run(str(program("slurm-burst")), "conf", environment=self._environment).stdout
        )
        self._slurm.start()
        self._daemon = self._slurm.spawn("sync.log", [str(program("slurm-burst-sync"))], self._environment)
        self._wait(lambda: spool.wake(str(here / "burst")))
        self._printed = dict(self._facts())

    def _run_job(self, option: str) -> None:
        job = self._show("sbatch", option, "hello.sh").split()[-1]

        def ended() -> bool:
            state = self._jobs()[job]
            if state in ("failed", "cancelled", "node_fail"):
                raise BurstError(f"Job {job} ended as {state}.\n{self._slurm.logs()}")
            return state == "completed"

        self._follow(ended)
        self._show("sort", f"slurm-{job}.out")

    def _show_nodes(self) -> None:
        self._show("sinfo", "--Format=Partition:11,NodeList:12,StateComplete:0")

    def _show(self, *command: str) -> str:
        click.secho(f"   $ {shlex.join(command)}", fg="cyan")
        if command[0] == "slurm-burst":
            # It exits with 1 while something is blocked, as the spot source is.
            result = self._slurm.run(
                str(program(command[0])), *command[1:], check=False, environment=self._environment
            )
        else:
            result = self._slurm.run(*command)
        click.echo(textwrap.indent((result.stdout + result.stderr).rstrip(), "   "))
        return result.stdout

    def _follow(self, done: Callable[[], bool]) -> None:
        """Print each change until `done`."""

        def print_changes() -> bool:
            finished = done()
            facts = dict(self._facts())
            changes = {subject: text for subject, text in facts.items() if self._printed.get(subject) != text}
            self._printed = facts
            for line in _summarize(changes):
                click.echo(click.style(f"   {time.monotonic() - self._started_at:5.1f} s  ", dim=True) + line)
            return finished

        self._wait(print_changes)

    def _wait(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + 2 * TIMEOUT
        while not done():
            if self._daemon.wait(0.15) is not None or time.monotonic() > deadline:
                raise BurstError(f"The demo is stuck. These are its logs.\n{self._slurm.logs()}")

    def _facts(self) -> Iterator[tuple[tuple[str, str], str]]:
        """Pairs of (kind, name) and what is true of it now."""
        nodes, jobs = self._nodes(), self._jobs()
        with self._cloud.locked():
            answers, records = self._cloud.answers(), self._cloud.records()
        for token, answer in answers.items():
            for refusal in answer.refusals:
                yield ("refusal", token), refusal.message
        for id, record in records.items():
            verb = "terminated" if record.instance.status is Status.GONE else "launched"
            yield ("instance", id), f"{record.instance.capacity} {verb}"
        yield from ((("node", name), state) for name, state in nodes.items())
        yield from ((("job", id), state) for id, state in jobs.items() if state in ("running", "completed"))

    def _live(self) -> list[Instance]:
        with self._cloud.locked():
            return [
                r.instance for r in self._cloud.records().values() if r.instance.status is not Status.GONE
            ]

    def _nodes(self) -> dict[str, str]:
        states = self._table("sinfo", "--partition=cloud", "--Node", "--Format=NodeList:0 ,StateComplete:0")
        words = {"powering_up": "booting", "powering_down": "powering down", "powered_down": "off"}
        return {
            name: next((w for f, w in words.items() if f in state), "up") for name, state in states.items()
        }

    def _jobs(self) -> dict[str, str]:
        return self._table("squeue", "--states=all", "--format=%i %T")

    def _table(self, *command: str) -> dict[str, str]:
        words = self._slurm.run(*command, "--noheader").stdout.lower().split()
        return dict(zip(words[::2], words[1::2], strict=True))


def _summarize(changes: dict[tuple[str, str], str]) -> Iterator[str]:
    """Yields one line for all the things of a kind that changed in the same way."""
    groups: dict[tuple[str, str], list[str]] = {}
    for (kind, name), text in changes.items():
        groups.setdefault((kind, text), []).append(name)
    for (kind, text), names in groups.items():
        if kind == "refusal":
            yield f"cloud  refuses: {text}"
        elif kind == "instance":
            capacity, verb = text.split()
            yield f"cloud  {len(names)} {capacity} instance{'s' * (len(names) > 1)} {verb}"
        elif kind == "node":
            yield f"slurm  {hostlist.fold(names)} {text}"
        else:
            yield f"slurm  job {', '.join(names)} {text}"


def _heading(text: str) -> None:
    click.secho(f"\n{text}\n", bold=True)
