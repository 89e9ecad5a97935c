"""The viewer's panel on both phases: exploring, and the replay."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from harness import Block, Facts, Link, Panel, PanelData, Plot, Series, Table, Text, Unreadable
from protocols.recipe.record import FILE, parse
from protocols.recipe.replay import LOG

_LOG_SHOWN = 20_000


def _solved(scores: dict[str, dict[str, Any]], name: str) -> Link | None:
    if not (summary := scores.get(name)):
        return None
    return Link(f"{summary['solved']} of {summary['episodes']} ({summary['solve_rate']:.1%})", score=name, episode=0)


def _exploring(data: PanelData, record: dict[str, Any], scores: dict[str, dict[str, Any]]) -> Iterator[Block]:
    recipe, limit = record["recipe"] or {}, data.config["limits"]["max_seconds_per_task"]
    yield Facts(
        "Exploring",
        {
            "Seconds used": round(data.record.get("spent", {}).get("seconds", 0)),
            "Seconds allowed": limit,
            "Starting weights": record["model"] and record["model"]["sha256"][:16],
            "Recipes submitted": sum(1 for _ in data.events("recipe")),
            "Last recipe": recipe.get("sha256", "")[:16] or None,
            "Its bytes": recipe.get("bytes"),
        },
    )
    if proxies := [name for name in scores if name.startswith("submissions/")]:
        rates = Series("valid", range(len(proxies)), [scores[name]["solve_rate"] for name in proxies], style="points")
        yield Plot("Proxy scores", [rates], x_label="proxy score", y_label="solved", percent=True)


def _replay(data: PanelData, record: dict[str, Any], scores: dict[str, dict[str, Any]]) -> Iterator[Block]:
    replay = record["replay"]
    yield Facts(
        "Replay",
        {
            "Seconds used": round(replay["seconds"]),
            "Seconds allowed": data.config["protocol"]["replay_seconds"],
            "Ended by": replay["ended_by"] or "not yet",
            "Exit status": replay["status"],
            "Interruptions": replay["interruptions"],
            "Checkpoints refused": sum(1 for _ in data.events("checkpoint_refused")),
        },
    )
    headline = scores.get("final", {}).get("protocol", {}).get("checkpoint")
    rows = []
    for each in record["checkpoints"]:
        number, is_headline = each["number"], str(each["number"]) == headline
        fate = "headline" if is_headline else "kept" if each["kept"] else "dropped"
        scored = _solved(scores, "final" if is_headline else f"checkpoints/{number}")
        choice = _solved(scores, f"selection/{number}")
        rows.append([number, fate, scored, choice, each["progress"], round(each["seconds"]), each["sha256"][:16]])
    score_title = f"Score on {data.config['controller']['split']}"
    yield Table(
        "Checkpoints", ["Number", "Fate", score_title, "Choice on valid", "Progress", "Seconds", "Weights"], rows
    )
    with suppress(Unreadable):
        yield Text(
            "The end of its output", data.read(f"protocol/{LOG}")[-_LOG_SHOWN:].decode(errors="replace"), style="code"
        )


def _page(data: PanelData) -> Iterator[Block]:
    try:
        record, scores = parse(data.read(f"protocol/{FILE}")), data.scores()
    except Unreadable:
        return
    yield from _exploring(data, record, scores)
    if record["replay"]:
        yield from _replay(data, record, scores)


PANELS = (Panel("Recipe", page=_page),)
