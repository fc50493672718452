import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import Draft202012Validator

from slurm_burst.cli import main
from slurm_burst.config.schema import json_schema

ROOT = Path(__file__).parents[2]
REGENERATE = (
    "slurm-burst schema > docs/config.schema.json && slurm-burst schema --markdown > docs/config-reference.md"
)


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(json_schema())
    return Draft202012Validator(json_schema())


def test_the_published_schema_and_reference_are_current():
    schema, reference = (CliRunner().invoke(main, ["schema", *more]).stdout for more in ([], ["--markdown"]))
    assert json.loads((ROOT / "docs/config.schema.json").read_text()) == json.loads(schema), REGENERATE
    assert (ROOT / "docs/config-reference.md").read_text() == reference, REGENERATE


@pytest.mark.parametrize("example", sorted(ROOT.glob("etc/*.yaml")), ids=lambda path: path.name)
def test_the_schema_accepts_the_examples(validator, example):
    validator.validate(yaml.safe_load(example.read_text()))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("idle_time", "idle"),
        ("cloud: aws", "cloud: x"),
        ("subnets", "zones"),
        ("max_nodes: 10", "max_nodes: 0"),
    ],
)
def test_the_schema_refuses_mistakes(validator, old, new):
    assert not validator.is_valid(yaml.safe_load((ROOT / "etc/aws.yaml").read_text().replace(old, new)))
