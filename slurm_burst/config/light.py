"""The little that the hooks need from the config, read without pydantic. The full reader builds on it."""

import os

from slurm_burst import hostlist
from slurm_burst.config.document import Document, Mistake, Value, read_file
from slurm_burst.config.locate import DEFAULT_STATE_DIR, LAST_GOOD_NAME

# Slurm refuses a longer range in a hostlist.
MAX_RESOURCE_NODES = 65536
MAX_NAME_LENGTH = 64


def state_dir(config_path: str) -> str:
    """Works on a broken config too, so that requests still reach a daemon that runs on the last good one."""
    data = _read(config_path)
    document = Document(data)
    path = document.root["state_dir"].text
    if not path and not document.whole:
        line = next((line for line in data.splitlines() if line.startswith(b"state_dir")), b"")
        path = Document(line).root["state_dir"].text
    return resolve(path, config_path) if path else DEFAULT_STATE_DIR


def site_program(config_path: str, state_dir: str, kind: str) -> tuple[str, set[str]] | None:
    """The site's `resume`, `suspend` or `resume_fail` program, and the nodes that it must not be given."""
    # A misspelt key looks like an absent one from here, so the last good config answers for both.
    for path in (config_path, os.path.join(state_dir, LAST_GOOD_NAME)):
        document = Document(_read(path))
        program = document.root["site_programs"][kind].text
        if document.mistakes or not program:
            continue
        try:
            ours = {name for place in resources(document.root) for name in node_names(*place)}
        except Mistake:
            continue
        if ours:
            return resolve(program, config_path), ours
    return None


def resolve(path: str, config_path: str) -> str:
    """Follows a link to the config, so that every way to reach the file gives the same paths."""
    return os.path.normpath(os.path.join(os.path.dirname(os.path.realpath(config_path)), path))


def resources(root: Value) -> list[tuple[str, str, Value]]:
    return [
        (queue_name, name, resource)
        for queue_name, queue in root["queues"].entries.items()
        for name, resource in queue["resources"].entries.items()
    ]


def node_names(queue: str, name: str, resource: Value) -> list[str]:
    nodes, count = resource["nodes"], resource["max_nodes"]
    listed = "" if nodes.null else ",".join(item.text for item in nodes.items)
    if bool(listed) == bool(count.text):
        problem = "has both nodes and max_nodes" if listed else "has neither nodes nor max_nodes"
        fix = f"give one of them: `max_nodes: 10`, or `nodes: {hostlist.numbered(queue, name, 10)}`"
        raise Mistake(resource.line, resource.key, problem, fix)
    given = nodes if listed else count
    if not listed:
        digits = count.text.strip().replace("_", "")
        if not (digits.isdecimal() and len(digits) < 18 and 1 <= int(digits) <= MAX_RESOURCE_NODES):
            fix = f"give a whole number from 1 to {MAX_RESOURCE_NODES}"
            raise Mistake(count.line, count.key, f"{count.text[:60]!r} is not a number of nodes", fix)
        listed = hostlist.numbered(queue, name, int(digits))
    words = listed.replace("[", " ").replace("]", " ").replace(",", " ").split()
    if any(len(word) > MAX_NAME_LENGTH for word in words):
        problem = f"a node name is longer than {MAX_NAME_LENGTH} characters"
        raise Mistake(given.line, given.key, problem, "give shorter names in `nodes`")
    try:
        return hostlist.expand(listed, MAX_RESOURCE_NODES)
    except hostlist.HostlistError as error:
        raise Mistake(given.line, given.key, str(error), "write a hostlist such as c[1-200]") from error


def _read(path: str) -> bytes:
    try:
        return read_file(path)
    except OSError:
        return b""
