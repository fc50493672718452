"""A reason as a value: a code and its fields. It becomes a sentence only when someone is to read it.

`reasons.py` lists the codes.
"""

import re
from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from string import Formatter
from typing import Any, Union

from slurm_burst.text import clock_time, counted, printable, span

# A field is None where the viewer may not see it.
Value = Union[str, int, float, None, "Reason", tuple["Reason", ...]]
ShowTime = Callable[[float], str]

BETWEEN_CAUSES = " | "
BEFORE_RETRY = "; next try "
_LONGEST_FIELD = 600
_ROOM_FOR_CAUSES = 520

# By the name after a field's colon in a template: how it is shown, and what stands there if it is hidden.
_FORMATS: dict[str, tuple[Callable[[Any], str], str]] = {
    "": (str, "(private)"),
    "amount": ("{:.10g}".format, "(private)"),
    "of": (" of {:.10g}".format, ""),
    "account": (lambda name: f"account {name}" if name else "jobs without an account", "its account"),
    "span": (span, "some time"),
    "instances": (lambda count: counted(count, "instance"), "instances"),
    "jobs": (lambda count: counted(count, "job"), "jobs"),
    "job": ("job {}".format, "a job"),
    "count": ("{} ".format, ""),
    "size": (lambda size: f" for {size} at once" if size > 1 else "", ""),
    "detail": (lambda text: text and f": {text}", ""),
}
# Text from Slurm, a cloud or an admin can name a job, or a placement group, which is named after its job.
_JOB_IN_OUTSIDE_TEXT = re.compile(
    r"(?i)(?<=\bjob[ =])\d[\d_,+]*|(?<=\bJobId=)[\d_,+]+|(?<=\bStepId=)\d+|(?<=-[0-9a-f]{12}-)\d+"
)
# These differ between two tries that went the same way.
_PARTICULARS = ("instance", "node", "path", "zone")


@dataclass(frozen=True)
class Code:
    """One kind of reason. Call it with its fields to make a Reason."""

    name: str
    template: str = field(compare=False, repr=False)
    # The fields that any user may see. PrivateData=jobs hides the others, and so do Slurm and `status`.
    public: str = field(default="", compare=False, repr=False)
    advice: str = field(default="", compare=False, repr=False)

    @cached_property
    def pieces(self) -> list[tuple[str, str, str]]:
        """The template, as each literal text with the name and the format of the field after it."""
        return [(text, name or "", spec or "") for text, name, spec, _ in Formatter().parse(self.template)]

    @cached_property
    def field_names(self) -> frozenset[str]:
        return frozenset(name for _, name, _ in self.pieces if name)

    def __call__(self, **fields: Value) -> "Reason":
        if fields.keys() != self.field_names:
            raise TypeError(f"{self.name} takes {sorted(self.field_names)}, not {sorted(fields)}")
        return Reason(self, tuple((name, _cleaned(fields[name])) for name in sorted(fields)))


# Of a sentence that was stored without a code, or with one that this release does not know.
NO_CODE = Code("", "")


@dataclass(frozen=True, slots=True)
class Reason:
    """Why something happened or waits. A field may hold the reason that caused this one."""

    code: Code
    fields: tuple[tuple[str, Value], ...] = ()
    retry_at: float = 0.0  # when the next try is due, if the message is to say so
    text: str = ""  # the whole message, for one that was read back from text and so has lost its fields

    def __getitem__(self, name: str) -> Value:
        return dict(self.fields)[name]

    def until(self, retry_at: float) -> "Reason":
        return replace(self, retry_at=retry_at)

    def message(self, show_time: ShowTime = clock_time) -> str:
        text = self.text or "".join(
            literal + (_shown(self[name], spec, show_time) if name else "")
            for literal, name, spec in self.code.pieces
        )
        return text + (BEFORE_RETRY + show_time(self.retry_at) if self.retry_at else "")

    def redacted(self) -> "Reason":
        """The reason as any user may see it."""
        if self.code == NO_CODE:
            # Nothing tells which of its numbers are job ids or the sizes of other users' jobs.
            return replace(self, text=re.sub(r"\b\d+\b", "*", self.text))
        public = self.code.public.split()
        fields = tuple((name, _redacted(value, name in public)) for name, value in self.fields)
        return replace(self, fields=fields, text=_JOB_IN_OUTSIDE_TEXT.sub("*", self.text))

    def brief(self) -> "Reason":
        """The reason without a cloud's own message or the time of the next try."""

        def brief(name: str, value: Value) -> Value:
            if isinstance(value, tuple):
                return tuple(each.brief() for each in value)
            return value.brief() if isinstance(value, Reason) else "" if name == "message" else value

        return Reason(
            self.code, tuple((name, brief(name, value)) for name, value in self.fields), text=self.text
        )

    def causes(self) -> Iterator["Reason"]:
        for _, value in self.fields:
            if isinstance(value, Reason):
                yield value
            elif isinstance(value, tuple):
                yield from value

    def involves(self, codes: Container[Code]) -> bool:
        """Whether it, or any reason behind it, has one of these codes."""
        return self.code in codes or any(cause.involves(codes) for cause in self.causes())

    def advised_codes(self) -> list[Code]:
        """The codes whose advice applies. A cause's advice is more exact than that of what it caused."""
        of_causes = [code for cause in self.causes() for code in cause.advised_codes()]
        return list(dict.fromkeys(of_causes or [self.code] * bool(self.code.advice)))

    def code_names(self) -> list[str]:
        """The codes that Slurm and `status` show: those with the advice, or else its own."""
        return [code.name for code in self.advised_codes() or [self.code]]

    def advice(self) -> list[str]:
        return list(dict.fromkeys(code.advice for code in self.advised_codes()))

    def gist(self) -> Hashable:
        """A key that is equal for two tries that went the same way, whatever their instance, zone or time."""
        texts = tuple(
            # A cloud's message begins with its error code.
            value.partition(": ")[0] if name == "message" else value
            for name, value in self.fields
            if isinstance(value, str) and name not in _PARTICULARS
        )
        return self.code, texts, re.sub(r"\S*\d\S*", "", self.text), tuple(c.gist() for c in self.causes())


def _cleaned(value: Value) -> Value:
    if isinstance(value, str) and (len(value) > _LONGEST_FIELD or not value.isprintable()):
        return printable(value, _LONGEST_FIELD)
    return value


def _shown(value: Value, spec: str, show_time: ShowTime) -> str:
    if isinstance(value, Reason):
        return value.message(show_time)
    if isinstance(value, tuple):
        messages = (printable(each.message(show_time), _ROOM_FOR_CAUSES // len(value)) for each in value)
        return (", " if spec == "list" else BETWEEN_CAUSES).join(messages)
    show, hidden = (show_time, "some time") if spec == "time" else _FORMATS[spec]
    return hidden if value is None else show(value)  # type: ignore[arg-type]


def _redacted(value: Value, is_public: bool) -> Value:
    if isinstance(value, Reason):
        return value.redacted()
    if isinstance(value, tuple):
        return tuple(each.redacted() for each in value)
    if not is_public:
        return None
    return _JOB_IN_OUTSIDE_TEXT.sub("*", value) if isinstance(value, str) else value
