"""The features that `conf` gives a node for its resource's sources."""

import re

import pytest


@pytest.fixture
def sources(desk):
    local = {"cloud": "local", "directory": str(desk.directory / "cloud")}
    return [{**local, "capacity": "spot"}, local]


def features(result):
    return re.findall(r"Features=(\S+)", result.stdout)


def test_a_node_has_the_cloud_and_capacity_of_each_source(desk, sources):
    desk.write(*sources, features=["big"])
    result = desk.run("conf")
    assert features(result) == ["slurm-burst,r,big,local,spot,on-demand"]
    assert "already a feature" not in result.stderr


@pytest.mark.parametrize("line", ["NodeName=own1 Features=spot", "NodeSet=cheap Feature=spot"])
def test_a_word_that_the_site_uses_keeps_its_meaning(desk, sources, line):
    desk.site(line)
    desk.write(*sources)
    result = desk.run("conf")
    assert features(result) == ["slurm-burst,r,local,on-demand"]
    assert "`spot` is already a feature" in result.stderr


def test_a_resources_name_keeps_its_meaning(desk, sources):
    resources = {"spot": {"max_nodes": 1, "sources": sources[0]}, "r": {"max_nodes": 1, "sources": sources}}
    desk.write_queues({"q": {"resources": resources}})
    result = desk.run("conf")
    assert features(result) == ["slurm-burst,spot,local", "slurm-burst,r,local,on-demand"]
    assert result.stderr.count("`spot` is already a feature") == 1


def test_its_own_earlier_output_takes_no_word(desk, sources):
    desk.write(*sources)
    first = desk.run("conf")
    desk.site(first.stdout)
    assert features(desk.run("conf")) == features(first)
