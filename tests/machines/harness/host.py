"""What containers and virtual machines have in common: a console, power, and commands to run."""

import re
import shlex
import subprocess
import threading
import time

from tests.machines.harness.image import HOME, PATH, USER, write_files

COMMAND_TIME = 300
_ROUTINE = re.compile(
    r"^\[  OK  \]|^ {9}(Start|Stopp|Mount|Unmount)ing |ci-info:|"
    r"systemd\[\d+\]: (Starting|Finished|Reached|Listening|Mount|Created|.*(skipped|Deactivated succ))"
)


def _ending(log, count):
    """Its last lines, without those that every boot prints."""
    plain = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", log)
    lines = [line for line in plain.splitlines() if line.strip() and not _ROUTINE.search(line)]
    return "\n".join(lines[-count:])


class Host:
    """A host with real systemd, which is off until `power_on`. `files` are added to its image's.

    A reboot from inside starts it again. `on_off` is called when it has stopped in any other way.
    """

    def __init__(self, directory, image, network, addresses, files):
        self.name, self.directory, self.image, self.network = directory.name, directory, image, network
        self.address, self.ipv6 = addresses
        self.boots = 0
        self.on_off = lambda: None
        self.on_console = lambda text: None
        self.console = ""
        self._off = threading.Event()
        self._off.set()
        self._lock = threading.Lock()
        self._stopping = False
        write_files(directory / "changes", files)

    def __repr__(self):
        return f"<host {self.name} at {self.address}>"

    # Power.

    @property
    def is_on(self):
        return not self._off.is_set()

    def power_on(self):
        with self._lock:
            assert not self.is_on, f"{self} is on already"
            self._stopping = False
            self._start()
            self.boots += 1
            self._off.clear()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def shut_down(self, limit=120):
        """Presses the power button, cuts the power after `limit` seconds, and returns when it is off."""
        with self._lock:
            self._stopping = True
            if self.is_on:
                self._press_power_button()
        if not self._off.wait(limit):
            self.cut_power()

    def cut_power(self):
        with self._lock:
            self._stopping = True
            if self.is_on:
                self._kill()
        assert self._off.wait(60), f"{self} does not stop"

    def wait_for_boot(self, patience=300):
        """Until systemd has no start-up work left."""
        deadline = time.monotonic() + patience
        while self.run("systemctl is-system-running", check=False).stdout not in ("running\n", "degraded\n"):
            assert self.is_on and time.monotonic() < deadline, f"{self} has not booted\n{self.logs()}"
            time.sleep(0.2)

    # Commands.

    def run(self, *command, user="root", check=True, input="", timeout=COMMAND_TIME):
        """Runs a program with its arguments, or a single string as a bash script, in the user's home.

        Returns a CompletedProcess with text. A non-zero exit fails the test, unless check=False.
        """
        words = ["bash", "-ec", *command] if len(command) == 1 else list(map(str, command))
        home = {"root": "/root", USER: HOME}.get(user, "/")
        environment = {"PATH": PATH, "HOME": home, "USER": user, "LOGNAME": user, "LANG": "C.UTF-8"}
        pairs = [f"{name}={value}" for name, value in (environment | self.network.environment).items()]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        done = subprocess.run(
            self._enter([*become, "env", "-i", f"--chdir={home}", *pairs, *words]),
            input=input,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
        what = f"on {self.name}, `{command[0] if len(command) == 1 else shlex.join(words)}`"
        if check and done.returncode:
            raise AssertionError(f"{what} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def read(self, path):
        return self.run("cat", path).stdout

    def write(self, path, text, mode="644", owner="root"):
        self.run("install", "-D", f"--mode={mode}", f"--owner={owner}", "/dev/stdin", path, input=text)

    def journal(self, *options):
        """The output of journalctl, as with `--unit=slurmctld`."""
        return self.run("journalctl", "--no-pager", "--no-hostname", *options, check=False, timeout=60).stdout

    def logs(self):
        """The end of its console and, while it is on, of its journal."""
        parts = [f"--- console of {self.name} ({self.address})", _ending(self.console, 30)]
        if self.is_on:
            parts += [f"--- journal of {self.name}", _ending(self.journal("--lines=1000"), 60)]
        return "\n".join(parts)

    # For each kind of host.

    def _start(self):
        """Starts one boot."""
        raise NotImplementedError

    def _wait(self):
        """Waits for the end of that boot, and returns whether the host asked for another."""
        raise NotImplementedError

    def _press_power_button(self):
        raise NotImplementedError

    def _kill(self):
        raise NotImplementedError

    def _enter(self, command):
        """The command on this machine that runs `command` on the host, as root."""
        raise NotImplementedError

    def _add_to_console(self, data):
        self.console += data.decode(errors="replace")
        self.on_console(self.console)

    def _watch(self):
        while True:
            reboots = self._wait()
            with self._lock:
                if self._stopping or not reboots:
                    self._off.set()
                    break
                self._start()
                self.boots += 1
        self.on_off()
