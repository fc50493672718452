"""Reads the config, or says all that is wrong with it: each mistake with its file, line, key and fix."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from slurm_burst.config.conform import Conformer, UnknownKey
from slurm_burst.config.document import Document, KeyPath, Mistake, Value, read_file
from slurm_burst.config.inherit import inherit
from slurm_burst.config.model import Config
from slurm_burst.config.overflow_rules import overflow_mistakes
from slurm_burst.config.rules import account_mistakes, mount_mistakes, node_mistakes, source_mistakes
from slurm_burst.config.sources import AnySource, unknown_cloud_mistakes
from slurm_burst.config.suggest import suggestion
from slurm_burst.errors import BurstError
from slurm_burst.fields import keyword, unit_of
from slurm_burst.text import printable

_MOST_SHOWN = 50
_MAPPING = "write `key: value` lines, indented below it"
_FIXES = {
    "model_type": _MAPPING,
    "model_attributes_type": _MAPPING,
    "dict_type": _MAPPING,
    "string_type": "give one value, and quote it if it holds { [ or a colon",
    "bool_parsing": "write true or false",
    "int_parsing": "write a whole number in digits only, such as 1000",
    "float_parsing": "write a number without a unit, currency or comma, such as 1200.50",
}


class ConfigError(BurstError):
    """A config that cannot be used, with all of its mistakes."""

    def __init__(self, message: str, mistakes: Iterable[Mistake] = ()) -> None:
        super().__init__(message)
        self.mistakes = tuple(mistakes)


class _MissingKey(Mistake):
    """A required key that the file lacks."""

    def __init__(self, line: int, key: KeyPath) -> None:
        super().__init__(line, key, "is missing", f"add `{key[-1]}:`")


def load_config(path: str) -> Config:
    return parse_config(read_config(path), path)


def read_config(path: str) -> bytes:
    try:
        return read_file(path)
    except FileNotFoundError as error:
        fix = "Write one with `slurm-burst init`, or name yours with --config."
        raise ConfigError(f"There is no config at {path}. {fix}") from error
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}.") from error


def parse_config(data: bytes, path: str) -> Config:
    """`path` names the file in messages, and relative paths start at its directory."""
    document = Document(data)
    if not document.whole:
        raise _config_error(document.mistakes, path)
    if not document.root.entries:
        fix = "start with `cluster: NAME`; `slurm-burst init` writes an example"
        raise _config_error([Mistake(1, (), "the file holds no `key: value` settings", fix)], path)
    root, conformer = inherit(document.root), Conformer(path)
    mistakes = [*document.mistakes, *_default_mistakes(document.root, conformer)]
    try:
        config = Config.model_validate(conformer.data(root, Config))
        mistakes += [*source_mistakes(config, root), *mount_mistakes(config, root)]
    except ValidationError as error:
        causes = (details for details in error.errors() if not _follows(details))
        mistakes += (_translate(details, root, conformer.annotations) for details in causes)
    except Mistake as mistake:
        raise _config_error([mistake], path) from None
    by_rules = [*node_mistakes(root), *account_mistakes(root), *overflow_mistakes(root)]
    if mistakes := [*conformer.mistakes, *by_rules, *mistakes]:
        raise _config_error(mistakes, path)
    return config


def place(path: str, line: int, key: KeyPath) -> str:
    """Such as `slurm-burst.yaml:12: queues.cpu.resources.c16.sources[0].region`."""
    dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in key)
    return f"{path}:{line}: {printable(dotted.removeprefix('.'))}".removesuffix(": ")


def _default_mistakes(root: Value, conformer: Conformer) -> Iterator[Mistake]:
    """Keys under `defaults` are checked even where no source takes them up."""
    queues = root["queues"].entries.values()
    for level in (root, *queues, *(r for queue in queues for r in queue["resources"].entries.values())):
        for cloud, settings in level["defaults"].entries.items():
            yield from unknown_cloud_mistakes(cloud, settings)
            if settings.entries:
                source = settings.entries | {"cloud": Value(cloud, settings.key, settings.line)}
                conformer.data(Value(source, settings.key, settings.line), AnySource)


def _follows(error: ErrorDetails) -> bool:
    """Pydantic also calls a list too short when it has refused its items."""
    return error["type"] == "too_short" and bool(error["input"]) and not error["ctx"]["actual_length"]


def _translate(error: ErrorDetails, root: Value, annotations: Mapping[KeyPath, Any]) -> Mistake:
    value, kind, given = root.nearest(error["loc"]), error["type"], error["input"]
    context = error.get("ctx", {})
    if kind == "missing":
        name, parent = error["loc"][-1], root.nearest(error["loc"][:-1])
        if name in parent.entries:
            return Mistake(value.line, value.key, "has no value", "give one")
        return _MissingKey(parent.line, (*parent.key, name))
    if kind == "literal_error" and isinstance(given, str):
        choices = context["expected"].replace(" or ", ", ")
        fix = suggestion(keyword(given), choices.replace("'", "").split(", "))
        return Mistake(value.line, value.key, f"{given[:60]!r} is not a choice here", fix)
    if kind == "value_error":
        # A validator can raise only a ValueError, so it puts its fix after the first semicolon.
        problem, _, fix = str(context["error"]).partition("; ")
        return Mistake(value.line, value.key, problem, fix)
    if kind == "too_short":
        return Mistake(value.line, value.key, "has too few entries", f"give at least {context['min_length']}")
    shown = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(given), repr(given)[:60])
    fix = _FIXES.get(kind) or "it " + error["msg"].partition(" ")[2]
    if kind.startswith(("greater_than", "less_than")) and (unit := unit_of(annotations.get(value.key))):
        # Pydantic has the value in that unit, which may not be the one that the admin wrote.
        shown = value.text[:60]
        fix += " " + (unit.removesuffix("s") if fix.endswith(" 1") else unit)
    return Mistake(value.line, value.key, f"cannot be {shown}", fix)


def _config_error(mistakes: list[Mistake], path: str) -> ConfigError:
    # An inherited mistake turns up once for each heir, and a misspelt key also counts as missing.
    first: dict[tuple[KeyPath, int], Mistake] = {}
    misspelt = {(*mistake.key[:-1], mistake.meant) for mistake in mistakes if isinstance(mistake, UnknownKey)}
    for mistake in mistakes:
        if not (isinstance(mistake, _MissingKey) and mistake.key in misspelt):
            first.setdefault((mistake.key, mistake.line), mistake)
    distinct = sorted(first.values(), key=lambda mistake: mistake.line)
    lines = [
        f"{place(path, m.line, m.key)}: {printable('; '.join(filter(None, (m.problem, m.fix))))}"
        for m in distinct[:_MOST_SHOWN]
    ]
    if distinct[_MOST_SHOWN:]:
        lines.append(f"and {len(distinct) - _MOST_SHOWN} more")
    return ConfigError("\n".join(lines), distinct)
