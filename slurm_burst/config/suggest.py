"""Guesses what a misspelt key or value was meant to be."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches


def closest(word: str, known: Sequence[str]) -> str:
    """The known word that is most like this one, or nothing if none is close."""
    return next(iter(get_close_matches(word[:80].lower().replace("-", "_"), known, n=1)), "")


def suggestion(word: str, known: Sequence[str]) -> str:
    close = closest(word, known)
    return f"did you mean {close}?" if close else f"use one of {', '.join(sorted(known))}"


def name_suggestion(name: str, known: Collection[str]) -> str:
    """Like `suggestion`, for names that the site chose, which may have capitals and hyphens."""
    spelling = {each.lower().replace("-", "_"): each for each in sorted(known)}
    close = closest(name, list(spelling))
    return f"did you mean {spelling[close]}?" if close else f"use one of {', '.join(sorted(known))}"
