"""Field types that accept values as people type them."""

import re
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)"

T = TypeVar("T")


class Section(BaseModel):
    """A block of the config. The docstring under each field goes into the config reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )


def _seconds(value: Any) -> Any:
    if not isinstance(value, str) or re.fullmatch(r"[0-9]+(\.[0-9]+)?", value.strip()):
        return value
    text = value.strip().lower()
    if not re.fullmatch(rf"(?:{_AMOUNT}\s*)+", text):
        raise ValueError(f"{value!r} is not a duration; write it like 90s, 10m or 1h30m")
    return sum(float(amount) * _UNITS[unit[0]] for amount, unit in re.findall(_AMOUNT, text))


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def keyword(value: Any) -> Any:
    """`ON_DEMAND`, `On Demand` and `on-demand` are one word."""
    return re.sub(r"[_ ]", "-", value.strip().lower()) if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=0)]
Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
Keyword = Annotated[T, BeforeValidator(keyword)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=63)]
