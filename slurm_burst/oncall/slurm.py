"""The few questions and orders that only the on-call commands have for Slurm. Imports no pydantic."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from slurm_burst.config import light
from slurm_burst.config.document import Document, read_file
from slurm_burst.config.locate import find_slurm_conf
from slurm_burst.slurm import parse
from slurm_burst.slurm.scontrol import Scontrol
from slurm_burst.slurm.types import OURS, Job, Node, SlurmError


class Slurm(Scontrol):
    """Slurm answers with the rights of whoever runs the command."""

    def job(self, id: str) -> list[Job]:
        """Several for an array, and none if Slurm has forgotten it or hides it."""
        with _unless_slurm_says("Invalid job id"):
            return self._squeue("-j", id)
        return []

    def node(self, name: str) -> Node | None:
        record = self._node_record(name)
        return parse.node_record(record) if record else None

    def port(self, name: str) -> int:
        own = re.search(r" Port=(\d+)", self._node_record(name))
        return int(own[1] if own else self.settings()["SlurmdPort"])

    def our_reasons(self, partitions: tuple[str, ...]) -> list[str]:
        """Why powered-down nodes of these partitions are set aside."""
        lines = []
        with _unless_slurm_says("denied"):
            lines = self._run(
                "sinfo", "-h", "-p", ",".join(partitions), "-t", "down", "-o", "%E"
            ).splitlines()
        return list(dict.fromkeys(line.removeprefix(OURS) for line in lines if line.startswith(OURS)))

    def submit_trial(self, partition: str, node: str, options: tuple[str, ...]) -> str:
        output = self._run(
            *("sbatch", "--parsable", "--job-name=slurm-burst-test-node", "--exclusive", "--time=2"),
            *(f"--partition={partition}", f"--nodelist={node}", "--chdir=/", "--output=/dev/null"),
            *(*options, "--wrap=true"),
        )
        return output.strip().partition(";")[0]

    def cancel(self, id: str) -> None:
        self._run("scancel", "--quiet", id)

    def _node_record(self, name: str) -> str:
        with _unless_slurm_says("not found"):
            return parse.node_records(self._run("scontrol", "-a", "show", "node", name)).get(name, "")
        return ""


@contextmanager
def _unless_slurm_says(absence: str) -> Iterator[None]:
    """Slurm reports what it lacks or hides as an error."""
    try:
        yield
    except SlurmError as error:
        if absence not in str(error):
            raise


def find_slurm(config_path: str) -> Slurm:
    """Works with a broken config, and on a login node with none."""
    paths: dict[str, Path] = {}
    with suppress(OSError):
        access = Document(read_file(config_path)).root["slurm"]
        given = {key: access[key].text for key in ("conf", "bin_dir")}
        paths = {key: Path(light.resolve(text, config_path)) for key, text in given.items() if text}
    return Slurm(find_slurm_conf(config_path, paths.get("conf")), paths.get("bin_dir"))
