import pytest

from slurm_burst.setup.config_file import ConfigFile
from slurm_burst.setup.price_checks import price_findings
from slurm_burst.setup.uses import uses_by_location

GRANTS = {"accounts": {"physics": {"per_month": 100}}}


def about_prices(desk, source, **top):
    desk.write(source, top=top)
    file = ConfigFile(str(desk.config))
    [uses] = uses_by_location(file.config).values()
    return [(finding.level, finding.problem) for finding in price_findings(file, uses, [])]


@pytest.mark.parametrize(("top", "level"), [({}, "note"), (GRANTS, "error")])
def test_a_project_without_the_billing_api_is_told_so(desk, gce, top, level):
    source = gce.source(price_per_hour=None, pricing_endpoint_url=gce.url)
    assert about_prices(desk, source, **top) == []
    gce.denied = {"services.skus.list"}
    [found] = about_prices(desk, source, **top)
    assert (found[0], "cloudbilling.googleapis.com" in found[1]) == (level, True)


def test_dollars_are_not_counted_as_euros(desk, ec2):
    source = ec2.source(price_per_hour=None, capacity="spot")
    assert about_prices(desk, source, **GRANTS) == []
    [(level, words)] = about_prices(desk, source, currency="EUR", **GRANTS)
    assert (level, words.endswith("only in USD here, and `currency` is EUR")) == ("error", True)
    assert about_prices(desk, ec2.source(), currency="EUR", **GRANTS) == []


def test_a_free_cloud_is_free_in_any_currency(desk):
    source = {"cloud": "local", "directory": str(desk.directory / "cloud")}
    assert about_prices(desk, source, currency="EUR", **GRANTS) == []
