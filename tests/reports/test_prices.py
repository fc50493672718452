from types import SimpleNamespace

import pytest

from slurm_burst.backends.local.settings import LocalSource
from slurm_burst.backends.types import Offering
from slurm_burst.prices import PriceTableError, find_prices, read_table

HEADER = "cloud,region,type,capacity,price_per_hour\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "gcp,r1,n2,on-demand,0.8\ngcp,r1,n2,spot,.25\ngcp,r1,n2,spot,0.25", "utf-8"),
        ("Cloud,Region,Type,Capacity,Price per hour,Note\r\nGCP, r1 ,N2,ON_DEMAND,$0.80,é\r\n"
         'gcp,r1,n2,Spot,"0.25"\r\n,,,,,\r\n', "utf-8-sig"),
        ("sep=;\n# March\n\ntype;cloud;region;capacity;price_per_hour\nn2;gcp;r1;OnDemand;0,8 €\n"
         "n2;gcp;r1;Preemptible;2,5E-01\n", "utf-8"),
        (HEADER.replace(",", "\t") + "gcp\tr1\tn2\tSTANDARD\t0.8\rgcp\tr1\tn2\tSPOT\t0.25\r", "utf-16"),
        ("Prices, March 2027\n;;;;\n" + HEADER.replace(",", ";")
         + "gcp;r1;n2;standard;0,8\ngcp;r1;n2;spot;0,25", "utf-8"),
        ("Prices by cloud, region, type and capacity\n" + HEADER
         + "gcp,r1,n2,standard,0.8\ngcp,r1,n2,spot,0.25", "utf-8"),
    ],
)  # fmt: skip
def test_a_table_is_read_as_spreadsheets_save_it(tmp_path, text, encoding):
    (path := tmp_path / "prices.csv").write_bytes(text.encode(encoding))
    assert read_table(path) == {("gcp", "r1", "n2", "on-demand"): 0.8, ("gcp", "r1", "n2", "spot"): 0.25}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.50", "1.2E+03", "1,234,567"], [1234.5, 1200, 1234567]),
        (["1.234,50 €", "1\u202f234,5", "1'234"], [1234.5, 1234.5, 1234]),
        (["1,200", "0.84"], [1200, 0.84]),
        (["3,673", "0,84"], [3.673, 0.84]),
        (["3.673", "12"], [3.673, 12]),
        (["0,125"], [0.125]),
    ],
)
def test_prices_are_read_by_the_decimal_mark_that_the_table_uses(tmp_path, cells, expected):
    rows = "".join(f'gcp,r,t{number},spot,"{cell}"\n' for number, cell in enumerate(cells))
    (path := tmp_path / "prices.csv").write_text(HEADER + rows, "utf-8")
    assert list(read_table(path).values()) == expected


def table(tmp_path, delimiter, cells):
    rows = "".join(f'gcp|r|t{number}|spot|"{cell}"\n' for number, cell in enumerate(cells))
    (path := tmp_path / "prices.csv").write_text((HEADER.replace(",", "|") + rows).replace("|", delimiter))
    return path


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (";", ["1.200", "0,84"], [1200, 0.84]),
        (";", ["1,200"], [1.2]),
        (";", ["1.006", "0.84"], [1.006, 0.84]),
        (";", ["1.200E+03", "0,84"], [1200, 0.84]),
        ("\t", ["1,006", "0,84"], [1.006, 0.84]),
        (",", ["1.006", "0.5", "0,84"], [1.006, 0.5, 0.84]),
        (",", ["1.0060", "1006", "0,84"], [1.006, 1006, 0.84]),
    ],
)
def test_the_delimiter_and_the_other_prices_decide_together(tmp_path, delimiter, cells, expected):
    assert list(read_table(table(tmp_path, delimiter, cells)).values()) == expected


@pytest.mark.parametrize(
    ("delimiter", "cells"),
    [
        (",", ["1.006", "3.673", "0,84"]),
        (";", ["1,006", "3,673", "0.84"]),
        (";", ["1.006", "0,5", "2.5"]),
        (";", ["1.006", "3,673"]),
        ("\t", ["1.006", "0,84"]),
    ],
)
def test_a_price_on_which_they_disagree_is_refused(tmp_path, delimiter, cells):
    with pytest.raises(PriceTableError, match=r"line 2: .* could be 1006 or 1.006; write 1006 or 1.0060"):
        read_table(table(tmp_path, delimiter, cells))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "it is empty"),
        ("PK\x03\x04", "save it as CSV"),
        ("cloud,region,type,price\n", "line 1: .* capacity, price_per_hour"),
        ("Prices\n\n" + HEADER.replace("capacity", "market"), "line 3: .* for capacity$"),
        ("Prices, by region\n" + HEADER.replace(",", ";").replace("cloud", "clod"), "line 2: .* for cloud$"),
        (HEADER + "\n# note\ngce,r,t,spot,1", "line 4: the cloud 'gce'"),
        (HEADER + "gcp,r,t,cheap,1", "line 2: the capacity 'cheap'"),
        (HEADER + "gcp,r,t,spot", "line 2: it has no price_per_hour"),
        (HEADER + "gcp,r,t,spot,0,84", "line 2: it has more cells"),
        (HEADER + "gcp,r,t,spot,1\ngcp,r,t,Spot,2", "line 3: line 2 has another price"),
        (HEADER + 'gcp,r,t,spot,"1,200"', "line 2: '1,200' could be 1200 or 1.200"),
        *(
            (f"{HEADER}gcp,r,t,spot,{price}", "line 2: .* not a price")
            for price in ("nan", "inf", "-1", "n/a", '"1,2,3"', "1.2.3", "1e+99")
        ),
    ],
)
def test_a_mistake_names_its_line(tmp_path, text, words):
    (path := tmp_path / "prices.csv").write_text(text)
    with pytest.raises(PriceTableError, match=words):
        read_table(path)


def test_a_backend_that_takes_no_currency_is_trusted_only_for_dollars():
    backend = SimpleNamespace(prices=lambda source, offerings: dict.fromkeys(offerings, 0.5))
    source, offering = LocalSource(cloud="local", directory="/cloud"), Offering("small", "a", "on-demand")
    assert find_prices(backend, source, [offering], None, "USD") == {offering: 0.5}
    assert find_prices(backend, source, [offering], None, "EUR") == {}
