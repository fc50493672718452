"""What must hold in a queue's `overflow`. It reads the tree, so it speaks even when validation fails."""

import re
from collections.abc import Container, Iterator

from slurm_burst.config.document import Mistake, Value
from slurm_burst.config.model import partitions_in, words_in

_PARTITION_NAME = re.compile(r"\w[\w.+@:-]*", re.ASCII)


def overflow_mistakes(root: Value) -> Iterator[Mistake]:
    queues = root["queues"].entries
    for queue in queues.values():
        overflow = queue["overflow"]
        if "overflow" in queue.entries and overflow.content is None:
            fix = "indent `from: [PARTITION]` below it, or remove it"
            yield Mistake(overflow.line, overflow.key, "has no value", fix)
        if "from" in overflow.entries:
            yield from _partition_mistakes(overflow["from"], queues)
        for key, word in (("accounts", "account"), ("qos", "QOS")):
            if key in overflow.entries:
                yield from _limit_mistakes(overflow[key], word)


def _partition_mistakes(listed: Value, queues: Container[str]) -> Iterator[Mistake]:
    if _is_empty(listed):
        yield Mistake(listed.line, listed.key, "names no partition", "list your own, such as [batch, long]")
    for item in listed.items:
        for name in partitions_in(item.text):
            if name in queues:
                fix = "name the partitions of your own nodes, in which the jobs wait"
                yield Mistake(item.line, item.key, f"{name} is a queue in this file", fix)
            elif not _PARTITION_NAME.fullmatch(name) or name.upper() == "DEFAULT":
                fix = "write each name as `sinfo -o %R` shows it, with commas between them"
                yield Mistake(item.line, item.key, f"{name[:80]!r} is not a partition's name", fix)


def _limit_mistakes(listed: Value, word: str) -> Iterator[Mistake]:
    """An empty list could mean every job or none, and a wrong guess would send data to a cloud."""
    remove = f"remove it to let jobs with any {word} overflow"
    if _is_empty(listed):
        yield Mistake(listed.line, listed.key, f"names no {word}", f"list some, or {remove}")
    for item in listed.items:
        for name in words_in(item.text):
            problem = f"{name[:80]!r} is not one name"
            if re.search(r"[*;\n]", name):
                yield Mistake(item.line, item.key, problem, f"list each in full with commas, or {remove}")
            elif item.bare and " " in name:
                fix = "put commas between names, or quotes around one that has a space"
                yield Mistake(item.line, item.key, problem, fix)


def _is_empty(listed: Value) -> bool:
    """A mapping or a list in place of a name is left for validation to report."""
    return not any(isinstance(item.content, dict | list) or words_in(item.text) for item in listed.items)
