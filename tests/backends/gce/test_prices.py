import pytest

from slurm_burst.backends.gce import catalog
from slurm_burst.backends.types import Cause, CloudError
from slurm_burst.prices import find_prices
from tests.standins.gce_catalog import sku

A = "us-central1-a"
N2 = 16 * 0.03 + 64 * 0.004
LISTING = "services.skus.list"


def managed(**template):
    return {"template": {"image_family": "slurm-node", **template}}


T4_AND_SSDS = managed(gpus={"type": "nvidia-tesla-t4", "count": 2}, disks=[{"type": "local-ssd"}] * 2)


def answer(gce, type, currency="USD", **settings):
    source = gce.source(**{"pricing_endpoint_url": gce.cloud.url, **settings}, machine_types=type, zones=A)
    [found] = gce.backend.look_up_prices(source, gce.backend.offerings(source), currency).values()
    return found


def daemons_prices(gce, table=None):
    source = gce.source(pricing_endpoint_url=gce.cloud.url, price_per_hour=None, zones=A)
    found = find_prices(gce.backend, source, gce.backend.offerings(source), table, "USD")
    return {offering.type: price for offering, price in found.items()}


def test_a_price_is_the_sum_of_its_parts_from_one_download(gce, cloud):
    cloud.page_size = 7
    for type, settings, expected in [
        ("n2-standard-16", {}, N2),
        ("n2-standard-16", {"capacity": "spot"}, 16 * 0.01 + 64 * 0.002),
        ("n2-standard-16", managed(smt=False), N2),
        ("c2-standard-16", {}, 16 * 0.034 + 64 * 0.0045),
        ("n2-custom-4-10240", {}, 4 * 0.032 + 10 * 0.005),
        ("custom-2-20480-ext", {}, 2 * 0.033 + 13 * 0.0044 + 7 * 0.0095),
        ("n2d-custom-2-20480-ext", {}, 2 * 0.028 + 16 * 0.003 + 4 * 0.008),
        ("n2-custom-4-10240-ext", {}, 4 * 0.032 + 10 * 0.005),
        ("g2-standard-16", {}, 16 * 0.025 + 64 * 0.003 + 0.56),
        ("n1-standard-8", T4_AND_SSDS, 8 * 0.031 + 30 * 0.004 + 2 * 0.35 + 750 * 0.0001),
        ("n1-standard-8", T4_AND_SSDS | {"capacity": "spot"}, 8 * 0.007 + 0.03 + 2 * 0.14 + 750 * 0.00005),
        ("a3-highgpu-8g", {}, 208 * 0.025 + 1872 * 0.002 + 8 * 9.8 + 6000 * 0.0001),
        ("c4d-standard-8-lssd", {}, 8 * 0.03 + 31 * 1.073741824 * 0.0035 + 375 * 0.0002),
    ]:
        assert answer(gce, type, **settings) == pytest.approx(expected), (type, settings)
    assert sum(call.action == LISTING for call in cloud.calls) == -(-len(cloud.skus) // 7)


def test_what_cannot_be_matched_is_unknown_with_its_reason(gce, cloud):
    cloud.skus = [each for each in cloud.skus if "C4D Instance Local SSD" not in each["description"]]
    for type, settings, words in [
        ("e2-medium", {}, "which of Google's SKUs"),
        ("m2-ultramem-208", {}, "which of Google's SKUs"),
        ("n2d-standard-16", {}, "on-demand price for 'n2d amd core'"),
        ("g2-standard-16", {"capacity": "spot"}, "spot price for 'g2 core'"),
        ("n2-custom-2-20480-ext", {}, "'n2 custom extended ram'"),
        ("c4d-standard-8-lssd", {}, "'c4d local ssd'"),
        ("n1-standard-8", managed(gpus={"type": "nvidia-tesla-t4-vws"}), "nvidia-tesla-t4-vws"),
        ("n2-standard-16", managed(confidential="tdx"), "Confidential VM"),
        ("g2-standard-16", {"capacity": "flex-start"}, "only on-demand and spot"),
    ]:
        assert words in answer(gce, type, **settings).message, (type, settings)


@pytest.mark.parametrize(
    ("dollars", "unit", "expected"),
    [(0.03001, "h", N2 + 16 * 0.00001), (0.04, "h", None), (0, "h", N2), ([0, 1], "h", N2), (1, "mo", N2)],
)
def test_a_second_sku_for_one_product_must_agree(gce, cloud, dollars, unit, expected):
    cloud.skus.append(sku("N2 Instance Core running in Iowa", dollars, unit))
    assert daemons_prices(gce).get("n2-standard-16") == pytest.approx(expected)


def test_prices_are_in_the_currency_that_is_asked_for_or_unknown(gce):
    assert answer(gce, "n2-standard-16") == pytest.approx(N2)
    assert answer(gce, "n2-standard-16", "EUR") == pytest.approx(N2 * 0.9)
    assert answer(gce, "n2-standard-16", "JPY") == pytest.approx(N2 * 150)
    assert "INVALID_ARGUMENT" in answer(gce, "n2-standard-16", "XTS").message


def test_a_source_on_a_private_endpoint_asks_no_other_host(gce, cloud):
    assert "pricing_endpoint_url" in answer(gce, "n2-standard-16", pricing_endpoint_url=None).message
    assert LISTING not in {call.action for call in cloud.calls}
    assert gce.source().key == gce.source(pricing_endpoint_url=cloud.url).key


@pytest.fixture
def table(tmp_path, monkeypatch):
    """It has one of the two types. With it, the backend keeps nothing from one call to the next."""
    monkeypatch.setattr(catalog, "_KEEP_RATES", -1)
    monkeypatch.setattr(catalog, "_KEEP_FAILURE", -1)
    path = tmp_path / "prices.csv"
    path.write_text("cloud,region,type,capacity,price_per_hour\ngcp,us-central1,c2-standard-16,on-demand,2")
    return path


def test_without_the_api_the_table_still_counts_and_nothing_fails(gce, cloud, table):
    cloud.denied = {LISTING}
    assert daemons_prices(gce) == {}
    assert daemons_prices(gce, table) == {"c2-standard-16": 2}
    cloud.denied = set()
    assert daemons_prices(gce, table) == {"c2-standard-16": 2, "n2-standard-16": pytest.approx(N2)}


def test_an_outage_is_an_error_unless_that_would_hide_the_only_prices(gce, cloud, table):
    cloud.catalog_is_down = True
    assert daemons_prices(gce, table) == {"c2-standard-16": 2}
    with pytest.raises(CloudError) as raised:
        daemons_prices(gce)
    assert raised.value.refusal.cause is Cause.UNREACHABLE
    cloud.catalog_is_down = False
    assert len(daemons_prices(gce, table)) == 2
    # Now the daemon has both prices, and an error makes it keep them.
    cloud.catalog_is_down = True
    with pytest.raises(CloudError):
        daemons_prices(gce, table)
