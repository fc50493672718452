"""What `pause` and `unpause` do."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from slurm_burst.config.load import ConfigError, load_config
from slurm_burst.config.suggest import name_suggestion
from slurm_burst.errors import BurstError
from slurm_burst.fields import keyword
from slurm_burst.reports.controls import Controls
from slurm_burst.reports.status_view import pause_lines
from slurm_burst.status import read_status
from slurm_burst.text import printable


def pause_everything(controls: Controls, note: str) -> Iterator[str]:
    controls.order("pause", note)
    yield "Launches are paused. Running jobs go on; `slurm-burst unpause` ends the pause."
    # Whoever types `pause gpu` may have meant the queue. A broken config must not stop a pause.
    with suppress(ConfigError):
        word = note.partition(" ")[0]
        for scope, names in _names_in_config(controls).items() if word else ():
            if word in names:
                yield (
                    f"That holds for every queue and cloud. To pause only the {scope} {word}, run "
                    f"`slurm-burst pause --{scope} {word}` and then `slurm-burst unpause --cluster`."
                )


def unpause_everything(controls: Controls) -> Iterator[str]:
    ended = read_status(controls.state_dir)["paused_for"] or ()
    controls.order("unpause", is_done=lambda status: not status["paused"] and not status["paused_for"])
    yield "Launches are no longer paused."
    for each in ended:
        yield printable(f"That also ends the pause of {each['scope']} {each['name']} ({each['note']}).")


def pause(controls: Controls, scope: str, typed: Sequence[str], note: str) -> Iterator[str]:
    """Pauses the queues or the clouds with these names. `scope` says which they are."""
    names = _checked_names(controls, scope, typed)
    _order(controls, "pause", scope, names, note)
    for name in names:
        undo = f"`slurm-burst unpause --{scope} {name}` ends the pause"
        yield f"Launches for {scope} {name} are paused. Running jobs go on; {undo}."


def unpause(controls: Controls, scope: str, typed: Sequence[str]) -> Iterator[str]:
    """Ends the pauses of these queues or clouds. With the scope `cluster`, it ends the one of everything."""
    before = _paused_names(read_status(controls.state_dir), scope)
    names = _checked_names(controls, scope, typed, before)
    _order(controls, "unpause", scope, names)
    if scope == "cluster":
        yield "The cluster as a whole is no longer paused."
    for name in names:
        yield f"Launches for {scope} {name} {'are no longer' if name in before else 'were not'} paused."
    yield from pause_lines(read_status(controls.state_dir))


def _order(controls: Controls, verb: str, scope: str, names: Sequence[str], note: str = "") -> None:
    def is_done(status: dict[str, Any]) -> bool:
        _require_this_release(status)
        if scope == "cluster":
            return not status["paused"]
        return all((name in _paused_names(status, scope)) == (verb == "pause") for name in names)

    _require_this_release(read_status(controls.state_dir))
    controls.order(f"{verb}_scope", note, is_done, scope=scope, names=names)


def _require_this_release(status: dict[str, Any]) -> None:
    if status["daemon"]["running"] and status["paused_for"] is None:
        raise BurstError(
            "the daemon that runs is of an earlier release, which can only pause everything; "
            "run `systemctl restart slurm-burst-sync`, and then this command again"
        )


def _paused_names(status: dict[str, Any], scope: str) -> set[str]:
    return {each["name"] for each in status["paused_for"] or () if each["scope"] == scope}


def _names_in_config(controls: Controls) -> dict[str, set[str]]:
    config = load_config(controls.config_path)
    return {"queue": set(config.queues), "cloud": {source.cloud for source in config.sources.values()}}


def _checked_names(
    controls: Controls, scope: str, typed: Sequence[str], paused: Collection[str] = ()
) -> list[str]:
    """Each name once. One that is `paused` need not be in the config, which it may have left since."""
    words = (word.strip() for each in typed for word in each.split(","))
    names = list(dict.fromkeys(keyword(word) if scope == "cloud" else word for word in words))
    if others := [name for name in names if name not in paused]:
        known = _names_in_config(controls)
        for name in (name for name in others if name not in known[scope]):
            kind = next((kind for kind in known if name in known[kind]), None)
            fix = name_suggestion(name, {*known[scope], *paused})
            fix = f"{name} is a {kind}, so write --{kind} {name}" if kind else fix
            raise BurstError(f"there is no {scope} {name[:60]!r} in the config; {fix}")
    return names
