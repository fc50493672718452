"""Days as people type them. A month or a year stands for its first or its last day."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator

# After commas, dots, slashes and dashes have become spaces. 01/02/2027 is left out, as it is ambiguous.
_DAY_FORMS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_MONTH_FORMS = ("%Y %m", "%b %Y", "%B %Y")
_YEARS = range(1970, 9999)


def _day(value: Any, is_last: bool) -> Any:
    if not isinstance(value, str):
        return value
    words = re.sub(r"[\s,./-]+", " ", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", value)).strip()
    words = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", words)
    for form in (*_DAY_FORMS, *_MONTH_FORMS, "%Y"):
        with suppress(ValueError):
            day = datetime.strptime(words, form).date()
            if is_last and form not in _DAY_FORMS:
                month = day.month if form in _MONTH_FORMS else 12
                day = date(day.year, month, monthrange(day.year, month)[1])
            if day.year in _YEARS:
                return day
    raise ValueError(f"{value[:60]!r} is not a day; write the year first and no time, like 2027-12-31")


FirstDay = Annotated[date, BeforeValidator(partial(_day, is_last=False))]
LastDay = Annotated[date, BeforeValidator(partial(_day, is_last=True))]
