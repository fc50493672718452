"""slurmdbd and MariaDB for a private cluster.

    with PrivateSlurm() as slurm:
        accounting = Accounting(slurm)
        slurm.start()
        accounting.add_accounts({"physics": "root", "optics": "physics"}, users={"bin": ["optics"]})

MariaDB listens only on a socket in the cluster's directory. Both end with the cluster.
"""

import getpass
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from slurm_burst.demo.private_slurm import PATH

needs_accounting = pytest.mark.skipif(
    not all(shutil.which(name, path=PATH) for name in ("slurmdbd", "mariadbd")),
    reason="needs slurmdbd and MariaDB, which `scripts/setup test` installs",
)


def _accepts(family, address):
    with socket.socket(family) as probe:
        return probe.connect_ex(address) == 0


class Accounting:
    """Make it before the cluster starts. The cluster then starts both servers ahead of slurmctld."""

    def __init__(self, slurm):
        self._slurm, self._port = slurm, slurm.ports.of("(slurmdbd)")
        self._home = slurm.make_directory("mariadb")
        self._home.chmod(0o700)
        self._socket = self._home / "socket"
        slurm.configure(
            {
                "AccountingStorageType": "accounting_storage/slurmdbd",
                "AccountingStorageHost": "127.0.0.1",
                "AccountingStoragePort": self._port,
                "AccountingStoragePass": slurm.munge_socket,
                "AccountingStorageEnforce": "associations",
            }
        )
        slurm.before_controllers += [self._start_mariadb, self.start_slurmdbd]

    def sacctmgr(self, *words):
        self._slurm.run("sacctmgr", "--immediate", *words)

    def add_accounts(self, parents, users):
        """`parents` gives each account's parent, and `users` each user's accounts."""
        for account, parent in parents.items():
            self.sacctmgr("add", "account", account, f"parent={parent}")
        for user, accounts in users.items():
            self.sacctmgr("add", "user", user, f"account={','.join(accounts)}")

    def start_slurmdbd(self):
        slurm = self._slurm
        settings = {
            "AuthType": "auth/munge",
            "AuthInfo": f"socket={slurm.munge_socket}",
            "DbdHost": "localhost",
            "DbdAddr": "127.0.0.1",
            "DbdPort": self._port,
            "SlurmUser": slurm.settings["SlurmUser"],
            "PidFile": slurm.directory / "run/slurmdbd.pid",
            "StorageType": "accounting_storage/mysql",
            # For this name, the client library connects to the socket in MYSQL_UNIX_PORT.
            "StorageHost": "localhost",
        }
        conf = slurm.conf.with_name("slurmdbd.conf")
        conf.touch(0o600)
        conf.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        shutil.chown(conf, slurm.settings["SlurmUser"])
        command = slurm.as_slurm_user(["env", f"MYSQL_UNIX_PORT={self._socket}", "slurmdbd", "-D"])
        address = ("127.0.0.1", self._port)
        self._slurmdbd = slurm.start_server("slurmdbd", command, lambda: _accepts(socket.AF_INET, address))

    def stop_slurmdbd(self):
        self._slurmdbd.send(signal.SIGKILL)
        assert self._slurmdbd.wait(30) is not None

    def _start_mariadb(self):
        data = self._home / "data"
        data.mkdir()
        command = [
            *("mariadbd", "--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}"),
            *(f"--tmpdir={self._home}", f"--socket={self._socket}", "--skip-networking"),
            # Nothing here has to survive a power cut, and syncs would be most of the start.
            *("--debug-no-sync", "--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0"),
            *("--innodb-log-file-size=8M", "--innodb-file-per-table=0"),
        ]
        # slurmdbd needs only the table of stored procedures, so mariadb-install-db's other work is left out.
        shared = next(path for path in map(Path, ("/usr/share/mariadb", "/usr/share/mysql")) if path.exists())
        tables = next(shared.glob("*_system_tables.sql")).read_bytes()
        script = b"CREATE DATABASE mysql;\nUSE mysql;\n" + tables
        done = subprocess.run(
            [*command, "--bootstrap"], input=script, env={"PATH": PATH}, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        self._slurm.start_server(
            "mariadb", [*command, "--skip-grant-tables"], lambda: _accepts(socket.AF_UNIX, str(self._socket))
        )
