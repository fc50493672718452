"""The commands of docs/install.md, read from the page."""

import re

from tests.harness.users import CHECKOUT


def commands(step):
    """Those of a numbered step, in order. A command may span lines."""
    page = (CHECKOUT / "docs/install.md").read_text()
    (section,) = re.findall(rf"(?ms)^## {step}\. .*?(?=^## )", page)
    text = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", section))
    return re.findall(r"(?m)^(?:.*(?:&&|\\)\n)*.+", text)


def script(step, only="", without=None):
    """A script of the step's commands that stops at the first failure. Two patterns can narrow them down."""
    chosen = [
        command
        for command in commands(step)
        if re.search(only, command) and not (without and re.search(without, command))
    ]
    assert chosen, f"step {step} of the guide has no such command"
    # `set -e` would miss a failure before `&&`.
    return "".join(f"{{ {command}\n}} || exit\n" for command in chosen)
