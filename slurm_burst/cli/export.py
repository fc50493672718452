from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import click

from slurm_burst.cli._options import config_option
from slurm_burst.config import light
from slurm_burst.config.document import Document, read_file
from slurm_burst.errors import BurstError
from slurm_burst.journal import reader
from slurm_burst.journal.events import JOURNAL_NAME
from slurm_burst.journal.finished_runs import Selection
from slurm_burst.journal.standing import why_behind, why_currencies_mix, why_incomplete
from slurm_burst.reports.export import bigquery, focus, jobs, output
from slurm_burst.reports.export.cursor import Cursor, open_cursor
from slurm_burst.reports.moments import period

_FILE = click.Path(dir_okay=False, path_type=Path)
_SCHEMA = Path(str(files("slurm_burst.setup") / "files" / "bigquery-schema.json"))


@click.command()
@click.option(
    "--format",
    "chosen_format",
    type=click.Choice(["jsonl", "csv", "focus"]),
    help="Jobs as JSON Lines or CSV, or each day's charges as CSV in FOCUS 1.2. Default: csv if the name of "
    "--output ends in .csv, and otherwise jsonl.",
)
@click.option(
    "--since",
    metavar="TIME",
    help="2027-03-14, 2027-03-14T09:30 or 7d. A job counts by its end. Default: all jobs, or this month's "
    "charges.",
)
@click.option("--until", metavar="TIME", help="Up to and not including. Default: now.")
@click.option("--output", "path", type=_FILE, help="Replace this file. Default: standard output.")
@click.option(
    "--cursor",
    "cursor_path",
    type=_FILE,
    help="Write only jobs that this file does not list yet, and add them to it. A job comes once its cost is "
    "final, which is after the next full hour at the earliest.",
)
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="With --cursor: add a file to this directory. Each job is then written once, even across a crash.",
)
@click.option(
    "--bigquery",
    "table_name",
    metavar="PROJECT:DATASET.TABLE",
    help="With --directory: load its files into this table with bq, and delete them.",
)
@config_option
def command(
    chosen_format: str | None,
    since: str | None,
    until: str | None,
    path: Path | None,
    cursor_path: Path | None,
    directory: Path | None,
    table_name: str | None,
    config_path: str,
) -> None:
    """Write finished jobs with their instances and cost, or charges in the FOCUS format.

    A job that was requeued has a record for each run. Costs are compute-only estimates, and times are in UTC.
    """
    format = chosen_format or ("csv" if path and path.suffix.lower() == ".csv" else "jsonl")
    for is_wrong, message in (
        (cursor_path and format == "focus", "--cursor is for jobs; choose charges with --since and --until"),
        (cursor_path and path, "--output would replace earlier records; with --cursor, give --directory"),
        (directory and not cursor_path, "--directory needs --cursor; for a single file, give --output"),
        (table_name is not None and not directory, "--bigquery needs --cursor and --directory"),
        (table_name is not None and format != "jsonl", "--bigquery loads only --format jsonl"),
    ):
        if is_wrong:
            raise click.UsageError(message)
    table = None if table_name is None else bigquery.Table.parse(table_name)
    start, end = period(since, until, one_month=format == "focus")
    state_dir, cluster = Path(light.state_dir(config_path)), _cluster(config_path)
    if path and path.resolve() in (Path(config_path).resolve(), (state_dir / JOURNAL_NAME).resolve()):
        raise BurstError(f"{path} is one of slurm-burst's own files, so it is left alone")

    def lines(cursor: Cursor | None = None) -> Iterator[str]:
        with reader.reading(state_dir) as db:
            # A cursor's exports add to earlier ones, which have what was pruned since.
            if incomplete := why_behind(db) if cursor else why_incomplete(db, start, end):
                # No error, since a pair's timers also run on the controller that stands by.
                outcome = "no job is exported" if cursor else "this export is incomplete"
                click.echo(f"Warning: {outcome}: {incomplete}.", err=True)
            if mixed := why_currencies_mix(db, start, end):
                click.echo(f"Warning: {mixed}.", err=True)
            if format == "focus":
                yield from focus.as_csv(db, cluster, int(start), int(end))
            else:
                write = jobs.as_csv if format == "csv" else jobs.as_json_lines
                yield from write(db, cluster, Selection(start, end), cursor)

    if not cursor_path:
        return output.to_file(path, lines()) if path else output.to_standard_output(lines())
    with open_cursor(cursor_path) as cursor:
        if not directory:
            return cursor.deliver_to_standard_output(lines(cursor))
        try:
            cursor.deliver_to_directory(directory, format, lines(cursor))
        finally:
            if table:  # also after a failure, since files that wait to be loaded may have filled the disk
                bigquery.load_all(directory, table, _SCHEMA)


def _cluster(config_path: str) -> str:
    """Like `cost`, the export works while the rest of the config has a mistake."""
    try:
        name = Document(read_file(config_path)).root["cluster"].text
    except OSError as error:
        raise BurstError(f"cannot read {config_path}: {error.strerror}") from error
    if not name:
        raise BurstError(f"cannot find `cluster` in {config_path}; `slurm-burst check` shows what is wrong")
    return name
