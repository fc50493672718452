"""EC2's wire format. Requests and replies follow botocore's model, so handlers deal in boto3's own names."""

import functools
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from xml.sax.saxutils import escape

import botocore.session

XML = {"Content-Type": "text/xml;charset=UTF-8"}


class Refused(Exception):
    def __init__(self, code, message, status=400):
        self.code, self.message, self.status = code, message, status

    def reply(self):
        error = f"<Error><Code>{self.code}</Code><Message>{escape(self.message)}</Message></Error>"
        return (
            self.status,
            XML,
            f"<Response><Errors>{error}</Errors><RequestID>1</RequestID></Response>".encode(),
        )


@functools.cache
def _operation(action):
    return _model().operation_model(action)


@functools.cache
def _model():
    return botocore.session.get_session().get_service_model("ec2")


def read_request(action, fields):
    tree = {}
    for key, value in fields.items():
        *path, last = key.split(".")
        functools.reduce(lambda node, step: node.setdefault(step, {}), path, tree)[last] = value
    return _read(_operation(action).input_shape, tree)


def _read(shape, node):
    if shape.type_name == "structure":
        members = {_query_name(name, member): (name, member) for name, member in shape.members.items()}
        return {members[key][0]: _read(members[key][1], value) for key, value in node.items()}
    if shape.type_name == "list":
        return [_read(shape.member, node[key]) for key in sorted(node, key=int)]
    convert = {"integer": int, "long": int, "double": float, "boolean": "true".__eq__}
    return convert.get(shape.type_name, str)(node)


def _query_name(name, shape):
    name = shape.serialization.get("queryName") or shape.serialization.get("name", name)
    return name[0].upper() + name[1:]


def reply(action, result):
    """`result` is a dict as boto3 would return it, with times in epoch seconds, or ready XML."""
    inner = result if isinstance(result, str) else _write(_operation(action).output_shape, result)
    xml = (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<{action}Response xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">'
        f"<requestId>1</requestId>{inner}</{action}Response>"
    )
    return 200, XML, xml.encode()


def _write(shape, value):
    if shape is None:
        return "<return>true</return>"
    if shape.type_name == "structure":
        members = ((shape.members.get(name), name, item) for name, item in value.items() if item is not None)
        return "".join(_element(member, name, item) for member, name, item in members if member)
    if shape.type_name == "list":
        return "".join(_element(shape.member, "item", item) for item in value)
    if shape.type_name == "timestamp":
        return timestamp(value)
    return str(value).lower() if shape.type_name == "boolean" else escape(str(value))


def _element(shape, default_name, value):
    name = shape.serialization.get("name", default_name)
    return f"<{name}>{_write(shape, value)}</{name}>"


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.000Z")


def tag_list(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def tags_for(request, resource_type):
    specifications = [s for s in request.get("TagSpecifications", ()) if s["ResourceType"] == resource_type]
    return {tag["Key"]: tag.get("Value", "") for s in specifications for tag in s["Tags"]}


def matching(items, request, fields, tags=lambda item: {}):
    """Applies a request's filters. `fields` gives, by filter name, the function that reads an item."""
    query = request.get("Filters", ())
    if sum(len(entry["Values"]) for entry in query) > 200:
        raise Refused(
            "FilterLimitExceeded", "The maximum number of filter values specified on a single call is 200"
        )
    for entry in query:
        name, exact = entry["Name"], set(entry["Values"])
        patterns = [value for value in exact if "*" in value or "?" in value]
        if not name.startswith("tag:") and name not in fields:
            raise Refused("InvalidParameterValue", f"The filter '{name}' is invalid")
        read = fields.get(name) or (lambda item, key=name[4:]: tags(item).get(key))
        items = [
            item
            for item in items
            if (value := read(item)) in exact or (value and any(fnmatchcase(value, p) for p in patterns))
        ]
    return list(items)


def page(items, request, most):
    """The items of this page, and the next page's token."""
    start = int(request.get("NextToken", 0))
    end = start + min(request.get("MaxResults", most), most)
    return items[start:end], str(end) if end < len(items) else None
