"""The requests to Slurm that only the commands make. It imports no pydantic, so that they start quickly."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from slurm_burst.config import light
from slurm_burst.config.document import Document, read_file
from slurm_burst.config.locate import find_slurm_conf
from slurm_burst.slurm import associations, parse
from slurm_burst.slurm.commands import ignoring_error
from slurm_burst.slurm.scontrol import Scontrol
from slurm_burst.slurm.types import Job, Node, SlurmError
from slurm_burst.text import printable

_SRUN_TIMEOUT = 20


class Slurm(Scontrol):
    """The commands' client of slurmctld. Slurm answers it with the rights of whoever runs the command."""

    def job(self, id: str) -> list[Job]:
        """Returns a job's records: several for an array, and none if Slurm has forgotten it or hides it."""
        with ignoring_error("Invalid job id"):
            return self._squeue.select("-j", id)
        return []

    def accounts_of(self, user: str) -> set[str]:
        """Returns the accounts in which the user has an association."""
        return associations.accounts_of(self.commands, user)

    def accounts_of_jobs(self, user: str) -> set[str]:
        """Returns the accounts of the user's jobs that Slurm still knows."""
        return self._squeue.accounts_of_jobs(user)

    def node(self, name: str) -> Node | None:
        record = self._node_record(name)
        return parse.node_record(record) if record else None

    def port(self, name: str) -> int:
        node = self.node(name)
        return (node and node.port) or int(self.settings()["SlurmdPort"])

    def boot_time(self, name: str) -> str:
        found = re.search(r" BootTime=(\d+)", self._node_record(name))
        return found[1] if found else ""

    def node_groups(self, partitions: tuple[str, ...]) -> list[Node]:
        """Returns the partitions' nodes, with one Node for each hostlist that shares a state and a Reason."""
        lines = []
        with ignoring_error("denied"):
            layout = "NodeList:0 ,StateComplete:0 ,Reason:0"
            lines = self._run("sinfo", "-h", "-p", ",".join(partitions), "-O", layout).splitlines()
        rows = (row for line in lines if len(row := line.split(" ", 2)) == 3)
        return [Node(names, frozenset(state.upper().split("+")), reason=text) for names, state, text in rows]

    def submit_trial(self, partition: str, node: str, options: tuple[str, ...], flag: str) -> str:
        """Submits a job that ends when the file `flag` appears on its node."""
        output = self._run(
            *("sbatch", "--parsable", "--job-name=slurm-burst-test-node", "--exclusive", "--time=3"),
            *(f"--partition={partition}", f"--nodelist={node}", "--chdir=/", "--output=/dev/null"),
            *(*options, f"--wrap=until rm {flag}; do sleep 0.2; done"),
        )
        return output.strip().partition(";")[0]

    def srun_in_trial(self, job: str, flag: str) -> str:
        """Makes that file by an srun from this host. Returns why it could not, or ""."""
        program = shutil.which("srun", path=self.commands.path) or "srun"
        options = (f"--jobid={job}", "--overlap", "--nodes=1", "--ntasks=1", "--chdir=/", "--mpi=none")
        try:
            done = subprocess.run(
                [program, *options, "/bin/sh", "-c", f": >{flag}"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self.commands.environment,
                timeout=_SRUN_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            return f"timed out after {_SRUN_TIMEOUT} s"
        except OSError as error:
            raise SlurmError(f"srun did not start: {error.strerror}") from error
        output = done.stderr.decode(errors="replace") or f"srun exited with {done.returncode}"
        return printable(output, 300) if done.returncode else ""

    def cancel(self, id: str) -> None:
        self._run("scancel", "--quiet", id)

    def _node_record(self, name: str) -> str:
        with ignoring_error("not found"):
            return parse.node_records(self._run("scontrol", "-a", "show", "node", name)).get(name, "")
        return ""


def find_slurm(config_path: str) -> Slurm:
    """Returns a client. It works with a broken config, and on a login node that has none."""
    paths: dict[str, Path] = {}
    with suppress(OSError):
        access = Document(read_file(config_path)).root["slurm"]
        given = {key: access[key].text for key in ("conf", "bin_dir")}
        paths = {key: Path(light.resolve(text, config_path)) for key, text in given.items() if text}
    return Slurm(find_slurm_conf(config_path, paths.get("conf")), paths.get("bin_dir"))
