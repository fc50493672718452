"""YAML as a tree of text that knows its lines. The hooks import this, so it stays light.

No scalar is given a type here: whether `no` or `007` is a name depends on the setting that it is for.
"""

import yaml

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000

KeyPath = tuple[str | int, ...]


class Value:
    """One value of the file: text, a list or a mapping.

    `content` is None where nothing is written. `key` and `line` say where the value stands in the file.
    """

    __slots__ = ("bare", "content", "key", "line")

    def __init__(
        self,
        content: "str | list[Value] | dict[str, Value] | None",
        key: KeyPath,
        line: int,
        bare: bool = False,
    ) -> None:
        self.content, self.key, self.line, self.bare = content, key, line, bare

    @property
    def entries(self) -> "dict[str, Value]":
        return self.content if isinstance(self.content, dict) else {}

    @property
    def items(self) -> "list[Value]":
        """One value stands for a list of one."""
        return self.content if isinstance(self.content, list) else [] if self.content is None else [self]

    @property
    def null(self) -> bool:
        return self.content is None or (self.bare and self.content in ("~", "null", "Null", "NULL"))

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) and not self.null else ""

    def __getitem__(self, name: str) -> "Value":
        return self.entries.get(name) or Value(None, (*self.key, name), self.line)

    def nearest(self, key: KeyPath) -> "Value":
        """The deepest value that the file has on the way to `key`."""
        value = self
        for step in key:
            if isinstance(step, str):
                value = value.entries.get(step, value)
            elif step < len(value.items):
                value = value.items[step]
        return value


class Mistake(Exception):
    """Something wrong in the config, with its line, its key and its fix."""

    def __init__(self, line: int, key: KeyPath, problem: str, fix: str) -> None:
        super().__init__(problem)
        self.line, self.key, self.problem, self.fix = line, key, problem, fix


class Document:
    """A YAML file as a tree of values.

    If the file is not `whole`, `root` holds what came before the last mistake.
    """

    def __init__(self, data: bytes) -> None:
        self.root = Value(None, (), 1)
        self.mistakes: list[Mistake] = []
        self.whole = False
        self._anchors: dict[str, tuple[Value, int, int]] = {}
        self._count = self._depth = 0
        try:
            self._read(data)
            self.whole = True
        except Mistake as mistake:
            self.mistakes.append(mistake)
        except yaml.MarkedYAMLError as error:
            self.mistakes.append(_syntax_mistake(error, data))
        except yaml.reader.ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            self.mistakes.append(Mistake(line, (), f"not text: {error.reason}", "save the file as UTF-8"))

    def _read(self, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise Mistake(1, (), "the file is larger than 1 MiB", "check that this is the right file")
        self._events = yaml.parse(data, yaml.CBaseLoader)
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent) or getattr(event, "value", None) == "":
                continue
            if self.root.content is not None:
                raise Mistake(_line(event), (), "a second YAML document starts here", "remove the `---`")
            self._fill(self.root, event)

    def _fill(self, value: Value, event: yaml.Event) -> None:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                problem = f"*{event.anchor} refers to no finished &{event.anchor} above it"
                raise Mistake(value.line, value.key, problem, "define the anchor first, or quote the text")
            original, count, height = self._anchors[event.anchor]
            value.content, value.bare = original.content, original.bare
            self._grow(value, count, height)
            return
        count_before, depth_before, self._depth = self._count, self._depth, 0
        self._grow(value, 1, 0)
        tag = getattr(event, "tag", None)
        if tag not in (None, "tag:yaml.org,2002:str"):
            raise Mistake(value.line, value.key, f"{tag} is a YAML tag", "remove it, or quote the text")
        if isinstance(event, yaml.ScalarEvent):
            value.bare = not event.style and not tag
            value.content = None if value.bare and not event.value else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            self._fill_list(value)
        else:
            self._fill_mapping(value)
        if anchor := getattr(event, "anchor", None):
            self._anchors[anchor] = (value, self._count - count_before, self._depth - len(value.key))
        self._depth = max(self._depth, depth_before)

    def _grow(self, value: Value, count: int, height: int) -> None:
        self._count += count
        self._depth = max(self._depth, len(value.key) + height)
        if self._count > MAX_VALUES:
            problem = f"the file holds more than {MAX_VALUES:,} values once its aliases are expanded"
            raise Mistake(value.line, (), problem, "use fewer aliases within aliases")
        if self._depth > MAX_DEPTH:
            raise Mistake(value.line, (), f"nested more than {MAX_DEPTH} levels deep", "check the brackets")

    def _fill_list(self, value: Value) -> None:
        items: list[Value] = []
        value.content = items
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(Value(None, (*value.key, len(items)), _line(event)))
            self._fill(items[-1], event)

    def _fill_mapping(self, value: Value) -> None:
        entries: dict[str, Value] = {}
        value.content = entries
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                fix = "quote a value that starts with { or ["
                raise Mistake(_line(event), value.key, "a key must be plain text", fix)
            entry = Value(None, (*value.key, event.value), _line(event))
            if first := entries.get(event.value):
                problem = f"is set twice, first on line {first.line}"
                self.mistakes.append(Mistake(entry.line, entry.key, problem, "keep one, or join the two"))
            entries.setdefault(event.value, entry)
            self._fill(entry, next(self._events))
        for merged in entries.pop("<<").items if "<<" in entries else ():
            if not isinstance(merged.content, dict):
                raise Mistake(merged.line, merged.key, "merges only mappings", "write `<<: *anchor`")
            for name, entry in merged.content.items():
                entries.setdefault(name, entry)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _syntax_mistake(error: yaml.MarkedYAMLError, data: bytes) -> Mistake:
    lines = data.splitlines() or [b""]
    line = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    problem = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 < line:
        problem += f" {error.context} that starts on line {error.context_mark.line + 1}"
    if b"\t" in lines[line - 1]:
        fix = "indent with spaces, not tabs"
    elif "\N{NO-BREAK SPACE}".encode() in b"".join(lines[max(0, line - 2) : line]):
        fix = "replace the non-breaking spaces with plain ones"
    elif lines[line - 1].startswith(b"```"):
        fix = "remove the Markdown fence"
    elif lines[line - 1].lstrip().startswith(b"*:"):
        fix = 'put the star in quotes: "*"'
    elif "flow" in (error.context or ""):
        fix = 'close each { and [, and inside them quote a hostlist: "c[1-4]"'
    else:
        fix = "check the indentation and quotes, and that a space follows each key's colon"
    return Mistake(line, (), problem, fix)


def read_file(path: str) -> bytes:
    """Stops just past the limit, so that an endless file is refused too."""
    with open(path, "rb") as file:
        return file.read(MAX_BYTES + 1)
