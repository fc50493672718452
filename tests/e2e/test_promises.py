"""The manual's promises point to tests that exist."""

import re
from pathlib import Path


def test_each_promise_names_a_test_and_each_named_test_exists():
    root = Path(__file__).parents[2]
    page = (root / "docs/promises.md").read_text()
    sources = "".join(path.read_text() for path in root.glob("tests/**/test_*.py"))
    promises = re.findall(r"(?ms)^## \d\. .*?(?=^## )", page)
    assert ["`test_" in promise for promise in promises] == [True] * 9
    assert set(re.findall(r"`(test_\w+)`", page)) - set(re.findall(r"def (test_\w+)", sources)) == set()
