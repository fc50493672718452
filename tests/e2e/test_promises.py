"""Each promise in the manual has named tests in tests/promises.md, and they exist."""

import re

from tests.harness.users import CHECKOUT

MANUAL, TESTS = CHECKOUT / "docs/promises.md", CHECKOUT / "tests/promises.md"


def claims(page):
    """The text of each promise by its heading, and of each other situation by the first cell of its row."""
    sections = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", page.read_text()))
    _header, *situations = re.findall(r"(?m)^\| (.*?) \| (.*) \|$", sections.pop("Other situations"))
    return sections | dict(situations)


def test_each_promise_and_situation_has_a_named_test():
    promised = claims(MANUAL)
    assert [int(claim.partition(".")[0]) for claim in promised if claim[0].isdigit()] == [*range(1, 12)]
    assert [claim for claim, text in claims(TESTS).items() if "`test_" in text] == list(promised)


def test_each_named_test_exists():
    sources = "".join(path.read_text() for path in CHECKOUT.glob("tests/**/test_*.py"))
    named = set(re.findall(r"`(test_\w+)`", TESTS.read_text()))
    assert named - set(re.findall(r"def (test_\w+)", sources)) == set()
