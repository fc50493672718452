"""A stand-in for Google's `bq`, as a program. Its BigQuery is the JSON file that $BIGQUERY_STATE names.

The flags are from the bq command-line tool reference. The rest follows BigQuery's REST reference:
- JobReference: an id has only letters, digits, `_` and `-`. jobs.insert refuses one that exists.
- jobs.get: a job in a single region is found only with its location.
- JobConfigurationLoad: a load is atomic, appends by default, and fails on a field that the schema lacks.
- JobStatus: a job that is DONE has failed if it has an `errorResult`.
"""

import argparse
import json
import os
import re
import sys
from datetime import datetime
from pathlib import Path

LOCATION = "europe-west4"
_TYPES = {"STRING": str, "INTEGER": int, "FLOAT": (int, float), "BOOLEAN": bool, "TIMESTAMP": str}


def check(record, fields):
    assert record.keys() <= {field["name"] for field in fields}
    for field in fields:
        value = record.get(field["name"])
        assert value is not None or field["mode"] != "REQUIRED"
        for each in [] if value is None else value if field["mode"] == "REPEATED" else [value]:
            if field["type"] == "RECORD":
                check(each, field["fields"])
            else:
                assert isinstance(each, _TYPES[field["type"]]), field
            if field["type"] == "TIMESTAMP":
                datetime.strptime(each, "%Y-%m-%dT%H:%M:%SZ")


def parse():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("headless", "quiet", "project_id", "location", "job_id", "format", "synchronous_mode"):
        parser.add_argument(f"--{flag}")
    commands = parser.add_subparsers(dest="command")
    show, load = commands.add_parser("show"), commands.add_parser("load")
    for name in ("--job", "--dataset", "name"):
        show.add_argument(name)
    for name in ("--replace", "--max_bad_records", "--source_format", "table", "source", "schema"):
        load.add_argument(name)
    return parser.parse_args()


def run(options, state):
    """`faults` has one entry for each of the next loads."""
    jobs = state["jobs"]
    if options.command == "show" and options.dataset:
        return print(json.dumps({"location": LOCATION}))
    if options.command == "show":
        if options.name not in jobs or options.location != LOCATION or state.get("show_fails"):
            sys.exit("BigQuery error in show operation: Not found")
        return print(json.dumps({"status": jobs[options.name]}))
    assert re.fullmatch(r"[\w-]{1,1024}", options.job_id, re.ASCII)
    assert options.source_format == "NEWLINE_DELIMITED_JSON"
    fault = state["faults"].pop(0) if state["faults"] else ""
    if fault == "never sent" or options.job_id in jobs:
        sys.exit(f"BigQuery error in load operation: {fault or 'Already Exists'}")
    if fault == "job fails":
        jobs[options.job_id] = {"state": "DONE", "errorResult": {"reason": "backendError"}}
        sys.exit("BigQuery error in load operation: Error processing job")
    records = [json.loads(line) for line in Path(options.source).read_text().splitlines()]
    for record in records:
        check(record, json.loads(Path(options.schema).read_text()))
    state["rows"] += records
    jobs[options.job_id] = {"state": "RUNNING" if fault == "still running" else "DONE"}
    if fault:
        sys.exit(f"BigQuery error in load operation: {fault}")
    return None


if __name__ == "__main__":
    path = Path(os.environ["BIGQUERY_STATE"])
    state = json.loads(path.read_text())
    try:
        run(parse(), state)
    finally:
        path.write_text(json.dumps(state))
