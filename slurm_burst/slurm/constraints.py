"""Evaluates a job's --constraint for one node."""

import re
from functools import lru_cache

_COUNT = re.compile(r"\*\d+")
_NAME = re.compile(r"[^&,|()\[\]\s]+")
_TOKEN = re.compile(rf"[&,|()\[\]]|{_NAME.pattern}")


@lru_cache(maxsize=1024)
def names_in(constraint: str) -> frozenset[str]:
    """The features that the constraint names."""
    return frozenset(_NAME.findall(_COUNT.sub("", constraint)))


@lru_cache(maxsize=1024)
def is_met(constraint: str, features: frozenset[str]) -> bool:
    """Whether a job may have only nodes with these features.

    Slurm reads a constraint from left to right, and gives & no precedence over |. A count, as in `gpu*2`,
    asks for less than every node, so it is met too where every node has the feature.
    """
    so_far, is_or = True, False
    outer: list[tuple[bool, bool]] = []
    for token in _TOKEN.findall(_COUNT.sub("", constraint)):
        if token in ("&", ",", "|"):
            is_or = token == "|"
        elif token in ("(", "["):
            outer.append((so_far, is_or))
            so_far, is_or = True, False
        else:
            value = token in features
            if token in (")", "]") and outer:
                value, (so_far, is_or) = so_far, outer.pop()
            so_far = (so_far or value) if is_or else (so_far and value)
    return so_far
