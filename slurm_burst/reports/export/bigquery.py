"""Loads exported files into BigQuery with Google's `bq`, each of them once.

A load job is atomic, and BigQuery refuses a job id that it has had before. So a file's name is its job's id,
and the file is deleted only when that job is known to have succeeded.
"""

import json
import re
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from slurm_burst.errors import BurstError
from slurm_burst.text import printable

# A project's id may start with a domain and a colon.
_TABLE = re.compile(r"([a-z0-9][a-z0-9.:-]*):(\w+)\.([\w-]+)", re.ASCII)
_FILE = re.compile(r"(?P<export>jobs-\d{8}T\d{6}Z-[0-9a-f]{12})(-retry(?P<retries>\d+))?\.jsonl")


class Table(NamedTuple):
    """A table in BigQuery."""

    project: str
    dataset: str
    name: str

    @staticmethod
    def parse(text: str) -> "Table":
        if not (match := _TABLE.fullmatch(text)):
            raise BurstError(f"{text[:100]!r} is not a BigQuery table; write it like PROJECT:DATASET.TABLE")
        return Table(*match.groups())

    def __str__(self) -> str:
        return f"{self.project}:{self.dataset}.{self.name}"


def load_all(directory: Path, table: Table, schema: Path) -> None:
    """Loads and deletes the directory's exports, oldest first. One that fails does not hold up the rest."""
    files = sorted(path for path in directory.absolute().glob("jobs-*") if _FILE.fullmatch(path.name))
    if not files:
        return
    project = f"--project_id={table.project}"
    # Outside the US and the EU, a job can be looked up only with its location, which is its dataset's.
    location = _show([project], "--dataset=true", f"{table.project}:{table.dataset}")["location"]
    failures = []
    for path in files:
        try:
            _load(path, table, schema, [project, f"--location={location}"])
        except (BurstError, OSError) as error:
            failures.append(error)
    if failures:
        raise BurstError(
            f"{len(failures)} of {len(files)} files were not loaded, and stay in {directory} for the next "
            f"export: {failures[0]}"
        )


def _load(path: Path, table: Table, schema: Path, flags: list[str]) -> None:
    try:
        status = _show(flags, "--job=true", _job_id(path))["status"]
    except BurstError:
        status = None  # There is no such job, or no answer. Its id makes a load safe either way.
    if status and status["state"] != "DONE":
        raise BurstError(f"BigQuery's job {_job_id(path)} is still running")
    if status and "errorResult" in status:
        path, status = path.rename(_next_name(path)), None  # it loaded nothing, but has used up its id
    if not status:
        # A .bigqueryrc could otherwise return before the load has ended, replace the table, or skip records.
        _bq(
            *(*flags, f"--job_id={_job_id(path)}", "--synchronous_mode=true", "load", "--replace=false"),
            *("--max_bad_records=0", "--source_format=NEWLINE_DELIMITED_JSON"),
            *(str(table), str(path), str(schema)),
        )
    path.unlink()


def _job_id(path: Path) -> str:
    return f"slurm-burst-{path.stem}"


def _next_name(path: Path) -> Path:
    match = _FILE.fullmatch(path.name)
    assert match
    return path.with_stem(f"{match['export']}-retry{int(match['retries'] or 0) + 1}")


def _show(flags: list[str], *arguments: str) -> Any:
    printed = _bq(*flags, "--format=json", "show", *arguments)
    try:
        # bq prints warnings, and on its first use a welcome, before the line that holds the answer.
        return json.loads(printed.strip().rpartition("\n")[2])
    except ValueError as error:
        raise BurstError(f"bq did not answer in JSON: {printable(printed)}") from error


def _bq(*arguments: str) -> str:
    command = ["bq", "--headless=true", "--quiet=true", *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except OSError as error:
        raise BurstError(f"cannot run bq, which comes with gcloud: {error.strerror}") from error
    if done.returncode:
        raise BurstError(f"bq failed: {printable(done.stdout + done.stderr)}")
    return done.stdout
