"""Turns the tree of text into data for the model, guided by the type of each setting."""

import json
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, JsonValue

from slurm_burst.config.document import MAX_VALUES, Mistake, Value
from slurm_burst.config.fields import keyword
from slurm_burst.config.light import resolve

# Only what reads back the same, so that 007 and 1.10 stay text.
_JSON_SCALAR = re.compile(r"true|false|True|False|0|-?[1-9][0-9]{0,17}|-?(0|[1-9][0-9]*)\.(0|[0-9]*[1-9])")


def alternatives(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows."""
    if annotation is JsonValue or annotation is object:
        return [Any]
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [annotation]


def is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def suggestion(word: str, known: list[str]) -> str:
    close = get_close_matches(word[:80].lower().replace("-", "_"), known, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(sorted(known))}"


class Conformer:
    """Leaves out what it reports in `mistakes`, so that validation goes on to find the rest."""

    def __init__(self, config_path: str) -> None:
        self.mistakes: list[Mistake] = []
        self._config_path = config_path
        self._count = 0

    def data(self, value: Value, annotation: Any) -> Any:
        self._count += 1
        if self._count > 2 * MAX_VALUES:
            problem = f"the file holds more than {2 * MAX_VALUES:,} values once its settings are inherited"
            raise Mistake(value.line, (), problem, "set long lists and mappings only where they are needed")
        kinds = alternatives(annotation)
        sections = [kind for kind in kinds if is_section(kind)]
        mapping = next((get_args(kind)[1] for kind in kinds if get_origin(kind) is dict), None)
        item = next((get_args(kind)[0] for kind in kinds if get_origin(kind) in (tuple, list)), None)
        if value.null and (NoneType in kinds or Any in kinds) and value.content:
            return None
        if value.null:
            return {} if sections or mapping else [] if item else None
        if isinstance(value.content, list):
            return [self.data(each, item or Any) for each in value.content]
        if isinstance(value.content, dict) and sections:
            return self._section(value, sections)
        if item and not mapping:
            return self.data(value, item)
        if isinstance(value.content, dict):
            return {name: self.data(each, mapping or Any) for name, each in value.content.items()}
        return self._scalar(value, kinds)

    def _scalar(self, value: Value, kinds: list[Any]) -> Any:
        if Path in kinds:
            if not value.text or value.text.startswith("~") or "$" in value.text or "\0" in value.text:
                problem = f"{value.text!r} is not a plain path, and Slurm's hooks have no environment"
                self.mistakes.append(Mistake(value.line, value.key, problem, "write the path out in full"))
            return resolve(value.text, self._config_path)
        if value.bare and _JSON_SCALAR.fullmatch(value.text):
            typed = json.loads(value.text.lower())
            literals = [type(one) for kind in kinds if get_origin(kind) is Literal for one in get_args(kind)]
            if Any in kinds or type(typed) in kinds + literals:
                return typed
        return value.text

    def _section(self, value: Value, sections: list[type[BaseModel]]) -> dict[str, Any]:
        section = next((s for s in sections if _claims(s, value)), None) if sections[1:] else sections[0]
        if section is None:
            return {name: self.data(each, Any) for name, each in value.entries.items()}
        fields = _fields(section)
        data = {}
        for name, each in value.entries.items():
            if name not in fields:
                self.mistakes.append(_unknown(each, name, section))
            elif each.content is not None:
                data[name] = self.data(each, fields[name])
            elif self.data(each, fields[name]) is None:
                self.mistakes.append(Mistake(each.line, each.key, "has no value", "give one, or remove it"))
        return data | ({name: keyword(data[name]) for name in _tags(section)} if sections[1:] else {})


@cache
def _fields(section: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in section.model_fields.items()}


@cache
def _tags(section: type[BaseModel]) -> dict[str, tuple[Any, ...]]:
    """The settings that tell a section from the others that may stand in its place, such as `cloud`."""
    return {
        name: get_args(field.annotation)
        for name, field in section.model_fields.items()
        if field.is_required() and get_origin(field.annotation) is Literal
    }


def _claims(section: type[BaseModel], value: Value) -> bool:
    tags = _tags(section)
    return bool(tags) and all(keyword(value[name].text) in words for name, words in tags.items())


def _unknown(value: Value, name: str, section: type[BaseModel]) -> Mistake:
    fields = _fields(section)
    fix = suggestion(name, list(fields))
    for parent, annotation in fields.items():
        if any(is_section(kind) and name in _fields(kind) for kind in alternatives(annotation)):
            fix = f"it belongs under {parent}: check the indentation"
    if not name.isascii():
        fix = f"retype the line, which holds {name[:60]!a}"
    elif ":" in name or "=" in name:
        fix = "write `key: value`, with a space after the colon"
    return Mistake(value.line, value.key, "unknown key", fix)
