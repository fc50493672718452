"""The grants, as people write them."""

from datetime import date

import pytest

from tests.config.test_load import SAMPLE, errors, parse


@pytest.mark.parametrize(
    ("typed", "first", "last"),
    [
        *(
            (typed, date(2028, 2, 3), date(2028, 2, 3))
            for typed in ("2028-02-03", "2028/2/3", "20280203", "3 Feb 2028", "February 3rd, 2028")
        ),
        ("2028-02", date(2028, 2, 1), date(2028, 2, 29)),
        ("2028", date(2028, 1, 1), date(2028, 12, 31)),
    ],
)
def test_days_are_read_as_typed_and_accounts_in_lower_case(typed, first, last):
    config = parse(f"{SAMPLE}accounts:\n  Physics:\n    total: 5\n    from: {typed}\n    until: {typed}\n")
    assert (config.accounts["physics"].first_day, config.accounts["physics"].last_day) == (first, last)


@pytest.mark.parametrize(
    ("accounts", "complaint"),
    [
        ("", "accounts: lists no account"),
        ("a:", "accounts.a: has no limit"),
        ("a: {total: 1, per_month: 1}", "accounts.a: has both"),
        ("a: {total: -1}", "accounts.a.total: cannot be"),
        ("a: {total: 1, from: 2027-02-01, until: 2027-01-31}", "ends on 2027-01-31, before it begins"),
        ("a: {total: 1, from: 01/02/2027}", "accounts.a.from: '01/02/2027' is not a day"),
        ("a: {total: 1, until: 2027-02-30}", "is not a day"),
        ("a: {total: 1, until: 1800000000}", "is not a day"),
        ("a: {total: 1}\n  A: {total: 2}", "accounts.A: is the account on line 17"),
        ("phys*: {total: 1}", "is not an account's name"),
        ("*: {total: 1}", 'put the star in quotes: "*"'),
    ],
)
def test_a_mistake_is_named(accounts, complaint):
    (error,) = errors(f"{SAMPLE}accounts:\n  {accounts}\n")
    assert complaint in error
