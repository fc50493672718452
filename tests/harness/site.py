"""A whole installation for a scenario test: Slurm, the installed programs, the clouds and their machines.

def test_a_job_bursts(site):
    site.start(one_queue(site.ec2.source(), max_nodes=2))      # the nodes are q-r-1 and q-r-2
    job = site.sbatch("echo hello")
    site.wait_for_job(job)
    assert site.output(job) == "hello\\n"
    site.wait_for_zero()
"""

import copy
import inspect
import json
import re
import shlex
import signal
import socket
import time
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import yaml

from slurm_burst.config.load import load_config
from slurm_burst.status import read_status
from tests.harness import offline
from tests.harness.accounting import Accounting
from tests.harness.machines import Machines
from tests.harness.users import SlurmForTests, in_view

PATIENCE = 90
QUICK_SYNC = {"interval": 0.5, "health_interval": 1, "orphan_grace": 3, "settle_time": 3}
QUICK_IDLE_TIME = 2
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "NODE_FAIL", "TIMEOUT", "BOOT_FAIL"}


def one_queue(*sources, **resource):
    """A config with the queue `q` and its resource `r`, which has 4 nodes unless told otherwise."""
    size = {} if "nodes" in resource else {"max_nodes": 4}
    return {"queues": {"q": {"resources": {"r": {**size, **resource, "sources": list(sources)}}}}}


class Site:
    """`ec2`, `gce` and `local` are stand-ins, made on first use. Jobs go to the first queue by default."""

    def __init__(self):
        self._cleanup = ExitStack()
        self.standins = []
        self._machines = {}
        self.slurm = None
        self._clock_environment = {}
        self.daemons = {}  # by the index of the controller that each runs beside

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        logs = self.logs()
        self._cleanup.close()
        print(logs)  # pytest shows it if the test has failed
        errors = [error for standin in self.standins for error in standin.errors]
        assert not errors, errors

    # Clouds.

    @cached_property
    def ec2(self):
        from tests.standins.ec2 import Ec2StandIn

        return self._add(Ec2StandIn())

    @cached_property
    def gce(self):
        from tests.standins.gce import GceStandIn

        return self._add(GceStandIn())

    @cached_property
    def local(self):
        from tests.standins.local import LocalStandIn

        return self._add(LocalStandIn())

    def cloud(self, name):
        """By its name in the config."""
        return getattr(self, {"aws": "ec2", "gcp": "gce"}.get(name, name))

    def machines(self, standin=None):
        """After `start`, the switches for how machines boot. `standin` is needed if there are several."""
        (found,) = [self._machines[standin]] if standin else self._machines.values()
        return found

    def live(self):
        return [machine for standin in self.standins for machine in standin.live()]

    def machine_of(self, node):
        """The live machine whose node script found that it is this node."""
        (machine,) = [m for m in self.live() if f"is node {node}\n" in m.console]
        return machine

    # The installation.

    def start(self, config, daemon=True, bare_hooks=False, accounting=False, clock=None, **slurm_options):
        """`slurm_options` are PrivateSlurm's: on_premises, backup, user and settings.

        A daemon that a bare hook starts has no guard and no credentials, so give it only `local` sources.
        With `accounting`, Slurm has slurmdbd and MariaDB, and `self.accounting` controls them.
        With a WallClock as `clock`, every process reads the time from that.
        """
        self.slurm = SlurmForTests(**slurm_options)
        self._cleanup.callback(self._close_slurm)
        self._clock_environment = clock.environment if clock else {}
        self.slurm.environment |= self._clock_environment
        self.accounting = Accounting(self.slurm) if accounting else None
        self.directory = self.slurm.directory
        self.config_path = self.directory / "slurm-burst.yaml"
        self.state_dir = self.slurm.make_directory("burst")
        self.slurm.make_directory("jobs")
        self._bare_hooks = bare_hooks
        for standin in self.standins:
            self._connect(standin)
        self.write_config(config)
        self.write_include()
        self.slurm.start()
        for index in range(len(self.slurm.hosts) if daemon else 0):
            self.start_daemon(index)
        if daemon:
            self.wait_for_pass()
        return self

    @property
    def environment(self):
        """For our programs."""
        environment = offline.ENVIRONMENT | self._clock_environment
        for standin in self.standins:
            environment |= standin.environment()
        return environment

    def write_config(self, config):
        """Fills in a cluster name, a state directory and quick timings. `self.config` is the result."""
        self.config = {"cluster": "test", "state_dir": str(self.state_dir), **copy.deepcopy(config)}
        self.config["sync"] = QUICK_SYNC | self.config.get("sync", {})
        for queue in self.config["queues"].values():
            queue.setdefault("idle_time", QUICK_IDLE_TIME)
        draft = self.config_path.with_suffix(".new")
        draft.write_text(yaml.safe_dump(self.config, sort_keys=False))
        draft.replace(self.config_path)

    def write_include(self):
        """Run `slurm-burst conf`. The controller reads the result when it next starts."""
        self.slurm.include("# Being rewritten.\n")
        text = self.burst("conf").stdout
        if not self._bare_hooks:
            text = re.sub(r"(?m)^((?:Resume|Suspend|ResumeFail)Program)=(.+)$", self._wrap_hook, text)
        self._include = text
        self.slurm.include(text)
        if "Gres=" in text:
            self._write_gres()
        resource = next(iter(load_config(str(self.config_path)).resources.values()))
        for machines in self._machines.values():
            machines.setup = resource.node

    def reconfigure(self, config):
        """What an admin does to change nodes: a new config and include, a reload and a restart."""
        self.write_config(config)
        self.write_include()
        for index in self.daemons:
            self.reload_daemon(index)
        self.restart_slurmctld()

    def give_too_little_memory(self, too_little=True):
        """Have Slurm refuse every registration for low RealMemory, or stop that. Restarts slurmctld.

        slurmd always reports this host's memory, so the nodes are declared to have 64 TiB, and one CPU.
        """
        hardware = r" (?:CPUs|Boards|Sockets|SocketsPerBoard|CoresPerSocket|ThreadsPerCore)=\d+"
        inflated = re.sub(r"RealMemory=\d+", "RealMemory=67108864", re.sub(hardware, "", self._include))
        self.slurm.include(inflated if too_little else self._include)
        self.slurm.configure({"SlurmdParameters": None if too_little else "config_overrides"})
        self.restart_slurmctld()

    def start_daemon(self, index=0, wait=True):
        command = self.slurm.as_slurm_user([str(offline.INSTALLED / "slurm-burst-sync")], index)
        address = f"@{self.directory.name}-notify{index}"
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.bind(address.replace("@", "\0"))
            systemd.settimeout(0.05)
            environment = self.environment | {"NOTIFY_SOCKET": address}
            daemon = self.daemons[index] = self.slurm.spawn(f"sync{index or ''}.log", command, environment)

            def ready():
                assert daemon.running, f"the daemon exited with {daemon.wait()}\n{self.logs()}"
                with suppress(TimeoutError):
                    return b"READY=1" in systemd.recv(4096)

            if wait:
                self.wait_until(ready, "the daemon is ready", pause=0)

    def stop_daemon(self, index=0, how=signal.SIGTERM):
        """Returns its exit status."""
        daemon = self.daemons.pop(index)
        daemon.send(how)
        self.wait_until(lambda: daemon.wait(0.2) is not None, "the daemon has ended", pause=0)
        return daemon.wait()

    def kill_daemon(self, index=0):
        self.stop_daemon(index, signal.SIGKILL)

    def reload_daemon(self, index=0):
        self.daemons[index].send(signal.SIGHUP)

    def stop_slurmctld(self, index=0, how=signal.SIGTERM):
        self.slurm.stop_controller(index, how)

    def start_slurmctld(self, index=0):
        self.slurm.start_controller(index)

    def restart_slurmctld(self):
        self.stop_slurmctld()
        self.start_slurmctld()

    # Commands. Each fails the test on a non-zero exit, unless check=False.

    def burst(self, *arguments, check=True, on=None):
        """`slurm-burst`, as whoever runs the tests, or as SlurmUser `on` the controller of that index."""
        command = [str(offline.INSTALLED / "slurm-burst"), *arguments]
        command = command if on is None else self.slurm.as_slurm_user(command, on)
        return self.slurm.run(*command, check=check, environment=self.environment)

    def run_as(self, user, *command):
        """Runs a command as an ordinary user, and lets it fail. Needs root."""
        become = ["setpriv", f"--reuid={user}", "--regid=nogroup", "--clear-groups"]
        return self.slurm.run(*in_view([*become, *command]), check=False, environment=self.environment)

    def burst_as(self, user, *arguments):
        return self.run_as(user, str(offline.INSTALLED / "slurm-burst"), *arguments)

    def status(self):
        return json.loads(self.burst("status", "--json", check=False).stdout)

    def sbatch(self, script, *options):
        """Returns the job's id. The script runs in `directory`."""
        output = f"--output={self.directory}/jobs/%j.out"
        common = ["--parsable", self._partition, output, "--open-mode=append"]
        return int(self.slurm.run("sbatch", *common, *options, f"--wrap={script}").stdout)

    def srun(self, *arguments, check=True):
        return self.slurm.run("srun", self._partition, *arguments, check=check)

    def scontrol(self, *arguments, check=True):
        return self.slurm.run("scontrol", *arguments, check=check).stdout

    def scancel(self, *jobs):
        self.slurm.run("scancel", *map(str, jobs))

    # What Slurm shows.

    def job(self, job, field):
        """One of `squeue --Format`'s fields, such as NodeList, RestartCnt or admin_comment; a line a task."""
        options = ["--noheader", "--states=all", "--array", f"--jobs={job}", f"--Format={field}:0"]
        return self.slurm.run("squeue", *options).stdout.strip()

    def job_state(self, job):
        """For an array, its tasks' distinct states, joined by commas."""
        return ",".join(sorted(set(self.job(job, "State").split())))

    def output(self, job):
        """Of every run of the job, or of every task of an array."""
        paths = [self.directory / f"jobs/{id}.out" for id in self.job(job, "JobID").split()]
        return "".join(path.read_text() for path in dict.fromkeys(paths) if path.exists())

    def node(self, name, field):
        """A field of `scontrol show node`, such as NodeAddr. Empty if Slurm shows none."""
        value = r".*?(?= \[\S+@\S+\]$|$)" if field in ("Reason", "Comment") else r"\S*"
        found = re.search(rf"(?m)(?<!\S){field}=({value})", self.scontrol("--all", "show", "node", name))
        return found[1] if found else ""

    def node_state(self, name):
        """A set such as {"IDLE", "CLOUD", "POWERED_DOWN"}."""
        return set(self.node(name, "State").split("+"))

    # Waiting.

    def wait_until(self, condition, what="", patience=PATIENCE, pause=0.2):
        """Returns the condition's first true value."""
        deadline = time.monotonic() + patience
        while not (value := condition()):
            if time.monotonic() > deadline:
                what = what or inspect.getsource(condition).strip()
                raise AssertionError(f"waited {patience} s until {what}\n{self.overview()}\n{self.logs()}")
            time.sleep(pause)
        return value

    def wait_for_pass(self, after=0):
        """One that began later than `after`. Before its first, the gate lets every job go by."""
        self.wait_until(
            lambda: (read_status(self.state_dir)["daemon"].get("last_pass_at") or 0) > after,
            "the daemon has made a pass",
            pause=0.1,
        )

    def wait_for_job(self, job, state="COMPLETED", patience=PATIENCE):
        """Fails at once if the job ends in another state."""

        def reached():
            found = self.job_state(job)
            assert found == state or not set(found.split(",")) <= ENDED, f"job {job} is {found}, not {state}"
            return found == state

        self.wait_until(reached, f"job {job} is {state}", patience)

    def wait_for_node(self, name, *flags, without=(), patience=PATIENCE):
        def reached():
            state = self.node_state(name)
            return state.issuperset(flags) and state.isdisjoint(without)

        self.wait_until(reached, f"{name} is {'+'.join(flags)} and none of {without}", patience)

    def wait_for_zero(self, patience=PATIENCE):
        """Until no instance is left and every cloud node is powered down."""

        def reached():
            if self.live():
                return False
            states = re.findall(r"(?m)^ +State=(\S*CLOUD\S*)", self.scontrol("--all", "show", "nodes"))
            return all("POWERED_DOWN" in state for state in states)

        self.wait_until(reached, "no instance is left and every cloud node is powered down", patience)

    def daemon_log(self, index=0):
        return (self.directory / f"log/sync{index or ''}.log").read_text()

    def overview(self):
        nodes = ["sinfo", "--all", "--Format=NodeList:30,StateComplete:50,Reason:0"]
        jobs = ["squeue", "--states=all", "--Format=JobID:8,State:13,NodeList:20,Reason:20,admin_comment:0"]
        return "".join(self.slurm.run(*command, check=False).stdout for command in (nodes, jobs))

    def logs(self):
        if not self.slurm:
            return ""
        parts = [self.slurm.logs(40, "sync*.log")]
        parts += [self.slurm.logs(25, "slurmctld*.log"), self.slurm.logs(5, "slurmd-*.log")]
        parts += [f"--- {path}\n{path.read_text()[-4000:]}" for path in self.directory.glob("burst*/*.log")]
        return "\n".join(parts + [machines.logs() for machines in self._machines.values()])

    # Inside.

    @property
    def _partition(self):
        return f"--partition={next(iter(self.config['queues']))}"

    def _add(self, standin):
        self._cleanup.callback(standin.close)
        self.standins.append(standin)
        if self.slurm:
            self._connect(standin)
        return standin

    def _connect(self, standin):
        if standin.cloud != "local":
            self._machines[standin] = Machines(standin, self.slurm)
        else:
            assert not self.slurm.user, "a local instance runs as SlurmUser, and slurmd here must be root"

    def _close_slurm(self):
        for machines in self._machines.values():
            machines.close()
        self.slurm.close()

    def _wrap_hook(self, match):
        """slurmctld gives a hook only SLURM_CONF, and a daemon that the hook starts needs the guard too."""
        hook = shlex.split(match[2])[0]
        wrapper = self.slurm.make_directory("hooks") / Path(hook).name
        exports = "".join(f"export {key}={shlex.quote(value)}\n" for key, value in self.environment.items())
        wrapper.write_text(f'#!/bin/sh\n{exports}exec {shlex.quote(hook)} "$@"\n')
        wrapper.chmod(0o755)
        return f"{match[1]}={wrapper}"

    def _write_gres(self):
        """slurmd wants a device file for each GPU."""
        devices = self.slurm.make_directory("dev")
        for number in range(16):
            with suppress(FileExistsError):
                (devices / f"nvidia{number}").symlink_to("/dev/null")
        text = self.burst("conf", "--gres").stdout
        (self.directory / "gres.conf").write_text(text.replace("File=/dev/", f"File={devices}/"))
