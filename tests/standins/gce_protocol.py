"""Compute Engine's REST conventions: its discovery document, errors, filters, field masks and pages."""

import json
import re
from datetime import datetime, timedelta, timezone
from functools import cache
from importlib.util import find_spec
from pathlib import Path

LINK = "https://www.googleapis.com/compute/v1/"
_PACIFIC = timezone(timedelta(hours=-8))


class Refused(Exception):
    def __init__(self, status, reason, message, detail=None):
        self.status, self.reason, self.message, self.detail = status, reason, message, detail

    def body(self):
        errors = [{"message": self.message, "domain": "global", "reason": self.reason}]
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": self.detail}]
        error = {"code": self.status, "message": self.message, "errors": errors}
        return {"error": {**error, "details": details} if self.detail else error}


class Malformed(Refused):
    """A request that breaks the API's own description, whatever the state of the cloud."""

    def __init__(self, message):
        super().__init__(400, "invalid", message)


def invalid(message):
    return Refused(400, "invalid", message)


def not_found(path):
    return Refused(404, "notFound", f"The resource '{path}' was not found")


def stamp(seconds):
    return datetime.fromtimestamp(seconds, _PACIFIC).isoformat(timespec="milliseconds")


def last(url):
    return url.rpartition("/")[2]


@cache
def discovery():
    package = Path(find_spec("googleapiclient").origin).parent
    return json.loads((package / "discovery_cache/documents/compute.v1.json").read_bytes())


@cache
def _route(name):
    resource, verb = name.split("_")
    method = discovery()["resources"][resource]["methods"][verb]
    path = re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", method["path"])
    return method, re.compile(f"/compute/v1/{path}")


def resolve(names, verb, path, query, body):
    """Which of these methods (as `instances_list`) a request is, once it is found to be well formed."""
    for name in names:
        method, pattern = _route(name)
        if method["httpMethod"] == verb and (match := pattern.fullmatch(path)):
            break
    else:
        raise Malformed(f"no such method: {verb} {path}")
    arguments = {**query, **match.groupdict()}
    for key, value in arguments.items():
        parameter = method["parameters"].get(key) or discovery()["parameters"].get(key)
        if not parameter or not re.fullmatch(parameter.get("pattern", ".*"), value):
            raise Malformed(f"{name}: bad parameter {key}={value}")
    if "request" in method:
        validate(body, method["request"], "resource")
    if "fields" in query:
        _validate_mask(parse_mask(query["fields"]), method["response"])
    return name, arguments


def _schema(schema):
    return discovery()["schemas"][schema["$ref"]] if "$ref" in schema else schema


def validate(value, schema, where):
    schema = _schema(schema)
    kinds = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}
    if not isinstance(value, kinds.get(schema["type"], object)):
        raise Malformed(f"{where}: {value!r} is no {schema['type']}")
    if isinstance(value, dict):
        for key, item in value.items():
            if not (inner := schema.get("properties", {}).get(key) or schema.get("additionalProperties")):
                raise Malformed(f"{where}: unknown field {key}")
            validate(item, inner, f"{where}.{key}")
    elif isinstance(value, list):
        for item in value:
            validate(item, schema["items"], f"{where}[]")
    elif value not in schema.get("enum", [value]) or not re.fullmatch(
        schema.get("pattern", "(?s).*"), str(value)
    ):
        raise Malformed(f"Invalid value for field '{where}': {value!r}")


@cache
def parse_mask(text):
    """`a(b,c/d)` gives {a: {b: {}, c: {d: {}}}}."""
    stack = [{}]
    node = stack[0]
    for token in re.findall(r"[\w*]+|[(),]", text):
        if token == "(":
            stack.append(node)
        elif token == ")":
            stack.pop()
        elif token == ",":
            node = stack[-1]
        else:
            node = node.setdefault(token, {})
    return stack[0]


def _validate_mask(mask, schema):
    schema = _schema(schema)
    schema = _schema(schema.get("items", schema))
    for key, inner in mask.items():
        if key not in schema.get("properties", {}):
            raise Malformed(f"Invalid field selection {key}")
        _validate_mask(inner, schema["properties"][key])


def masked(value, mask):
    if isinstance(value, list):
        return [masked(item, mask) for item in value]
    return {k: masked(value[k], inner) if inner else value[k] for k, inner in mask.items() if k in value}


def parse_filter(text):
    """A test of a resource: comparisons joined by AND, or one regular expression on one field."""
    if match := re.fullmatch(r'([\w.-]+) eq "([^"]*)"', text):
        terms = [(match[1].split("."), re.compile(match[2]).fullmatch)]
    else:
        terms = []
        for term in filter(None, text.split(" AND ")):
            if not (match := re.fullmatch(r'\(?([\w.-]+) = "([^"]*)"\)?', term)):
                raise Malformed(f"Invalid list filter expression: {text}")
            terms.append((match[1].split("."), match[2].__eq__))

    def holds(resource):
        for path, test in terms:
            value = resource
            for key in path:
                value = value.get(key, {})
            if not isinstance(value, str) or not test(value):
                return False
        return True

    return holds


def page(things, arguments, size, summary=lambda thing: thing, render=lambda thing: thing):
    """`summary` gives the fields to filter on, or None for a thing that is not listed."""
    holds = parse_filter(arguments.get("filter", ""))
    size = min(size, int(arguments.get("maxResults", size)))
    items = []
    for index in range(int(arguments.get("pageToken", 0)), len(things)):
        if (fields := summary(things[index])) and holds(fields):
            if len(items) == size:
                return {"items": items, "nextPageToken": str(index)}
            items.append(render(things[index]))
    return {"items": items} if items else {}


def merge_patch(target, patch):
    """RFC 7396."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    merged = {**target, **{key: merge_patch(target.get(key), value) for key, value in patch.items()}}
    return {key: value for key, value in merged.items() if value is not None}
