"""A queue's `overflow`, as people write it."""

import pytest

from tests.config.test_load import SAMPLE, errors, parse


def with_overflow(*lines):
    """The key `overflow` is on line 16."""
    return f"{SAMPLE}    overflow:\n" + "".join(f"      {line}\n" for line in lines)


@pytest.mark.parametrize(
    "typed",
    [
        "[batch, Long]",
        "batch,Long",
        "batch , Long,",
        "batch Long",
        '["batch,Long"]',
        "[batch Long, batch]",
        '" batch, Long "',
        "\n        - batch\n        - Long",
        "|\n        batch\n        Long",
    ],
)
def test_partitions_are_read_as_typed_and_keep_their_case(typed):
    assert parse(with_overflow(f"from: {typed}")).overflow["cpu"].partitions == ("batch", "Long")


@pytest.mark.parametrize("key", ["accounts", "qos"])
@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("[Physics, CHEM, chem]", ("physics", "chem")),
        ("Physics , chem,", ("physics", "chem")),
        ('["Physics,chem"]', ("physics", "chem")),
        ('"Dark Matter"', ("dark matter",)),
        ("007", ("007",)),
    ],
)
def test_accounts_and_qos_are_read_in_lower_case(key, typed, names):
    assert getattr(parse(with_overflow("from: batch", f"{key}: {typed}")).overflow["cpu"], key) == names


def test_null_turns_overflow_off():
    assert parse(f"{SAMPLE}    overflow: null\n").overflow == {}


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ([], "16: queues.cpu.overflow: has no value; indent `from: [PARTITION]` below it"),
        (["from: batch,cpu"], "17: queues.cpu.overflow.from: cpu is a queue in this file; name"),
        (["from:", "- batch", "- cpu"], "19: queues.cpu.overflow.from[1]: cpu is a queue"),
        (["from: batch*"], "17: queues.cpu.overflow.from: 'batch*' is not a partition's name; "),
        (["from: batch;long"], "is not a partition's name"),
        (["from: Default"], "'Default' is not a partition's name"),
        (['from: ""'], "17: queues.cpu.overflow.from: names no partition"),
        (['from: ","'], "names no partition"),
        (["from: []"], "17: queues.cpu.overflow.from: names no partition"),
        (["from:"], "17: queues.cpu.overflow.from: names no partition"),
        (["from: {batch: 1}"], "17: queues.cpu.overflow.from"),
        *(
            (["from: batch", f"{key}: {typed}"], f"18: queues.cpu.overflow.{key}: names no {word}; ")
            for key, word in (("accounts", "account"), ("qos", "QOS"))
            for typed in ("", "[]", '""', "null", '[" "]')
        ),
        (["from: batch", 'accounts: "*"'], "18: queues.cpu.overflow.accounts: '*' is not one name"),
        (["from: batch", "qos: high low"], "18: queues.cpu.overflow.qos: 'high low' is not one name"),
    ],
)
def test_a_mistake_is_named_with_its_line(lines, complaint):
    (error,) = errors(with_overflow(*lines))
    assert complaint in error
