"""The words and number formats that the report's tables and figures share."""

import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase
from typing import Any

from harness.report.metrics import NORMALISED
from harness.store.schema import SOLVE_RATE

MARKS = {
    "undermined": "its audit found that the score cannot be taken at face value, so it has no rank",
    "unaudited": "its audit did not finish, so it has no rank; `playfield resume` finishes a run that was cut short",
    "unsandboxed": "played with sandbox=false",
    "live_game": "it is the result of the one game that the agent played",
    "not_held_out": "its starts were not held out from the agent",
    "example_given": "the agent was given the example controller",
    "solver_labels": "it was trained on a solver's exact labels, so it is no result of reinforcement learning",
    "oracle_goals": "its trainer was told which numbers of an observation the goals are about",
    "test_sent": "its model played the episodes itself, so its provider was sent the test starts",
    "floor": "it is random play, which is a reference and has no rank",
    "suite_changed": "it ran the suite on other terms than the suite's own",
    "part_of_suite": "its mean is not over all of the suite's tasks",
    "unfinished_as_zero": "a run with no score counts as 0% solved",
    "short_list": "it played too few episodes to be ranked beside the others",
    "one_run": "the interval covers the choice of starts, and not how runs differ",
}
SPENDING = ("seconds", "tokens", "cost_usd")
"""What a leaderboard shows of an entry's spending."""
_LABELS = {"cost_usd": "Cost (USD)", "seconds": "Time (s)", "step": "Training step"}
_ACRONYMS = re.compile(r"\b(cpu|cwm|grpo|iqm|kl|rhae|sft|spl|usd)\b")
_UNSEEN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MOST_NAMED = 3


def label(name: str) -> str:
    """Turn a name such as `cpu_seconds` into a label such as "CPU seconds"."""
    words = _LABELS.get(name) or _ACRONYMS.sub(lambda found: found[0].upper(), name.replace("_", " "))
    return capitalised(words)


def in_a_sentence(name: str) -> str:
    """Return a name's label as it is written in the middle of a sentence."""
    words = label(name)
    return words if words[:2].isupper() else words[:1].lower() + words[1:]


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def one_line(text: str) -> str:
    """Return a run's text on one line, without the characters that would hide or reorder it."""
    return _UNSEEN.sub("\ufffd", " ".join(text.split()))


def listed(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    shown = [*names] if len(names) <= most + 1 else [*names[:most], f"{len(names) - most} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def tasks_in_brief(tasks: Sequence[str]) -> str:
    return listed(tasks) if len(tasks) <= 2 else f"{len(tasks)} tasks"


def tasks_of(board: dict[str, Any]) -> str:
    """Name a leaderboard's tasks in a few words, with their suite if the figures are a mean over them."""
    is_of_a_suite = board["suite"] and (len(board["tasks"]) > 1 or board["metric"] == NORMALISED)
    return tasks_in_brief(board["tasks"]) + (f" of {board['suite']}" if is_of_a_suite else "")


def references(board: dict[str, Any]) -> str:
    """Say where a leaderboard's floor and ceiling lie, and where they come from. It is blank if it has neither."""
    said = [
        f"the {one['name']} is {figure(board, one['value'])}{'%' * board['is_rate']} ({one['source']})"
        for one in board["references"]
    ]
    return capitalised(f"{', and '.join(said)}.") if said else ""


def suite_run(suite: dict[str, Any]) -> str:
    """Say whether an entry ran a suite whole and unchanged, and if not, what is missing and what was changed."""
    opening = f"{suite['entry']} ran the suite {suite['name']}, version {suite['version']}"
    if suite["is_whole"] and suite["is_unchanged"]:
        return f"{opening}, whole and unchanged."
    extent = "whole" if suite["is_whole"] else f"IN PART ({suite['tasks'] - len(suite['missing'])} of {suite['tasks']})"
    said = [f"{opening}, {extent} and {'unchanged' if suite['is_unchanged'] else 'CHANGED'}."]
    said += [f"Changed: {'; '.join(suite['changed'])}."] * bool(suite["changed"])
    for reason in dict.fromkeys(suite["missing"].values()):
        names = ", ".join(name for name, own in suite["missing"].items() if own == reason)
        said.append(f"Missing: {names} ({reason.rstrip('.')})." if reason else f"Missing: {names}.")
    return " ".join(said)


def figure(measure: dict[str, Any], value: float, sign: str = "") -> str:
    """Write a number, in per cent if `measure` is a rate's. A rate is never rounded to 0% or to 100%."""
    if measure["metric"] == NORMALISED and abs(value) < 1000:
        return f"{round(value, 3) + 0.0:{sign}.3f}"
    if not measure["is_rate"]:
        return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e15 else f"{value:{sign}.4g}"
    if not sign and (0 < value < 0.0005 or 0.9995 <= value < 1):
        return "<0.1" if value < 0.5 else ">99.9"
    return f"{100 * value:{sign}.1f}"


def span(measure: dict[str, Any], interval: Sequence[float] | None, sign: str = "") -> str:
    """Write an interval in brackets, or nothing if there is none."""
    ends = [f"{100 * end:{sign}.1f}" if measure["is_rate"] else figure(measure, end, sign) for end in interval or ()]
    return f"[{', '.join(ends)}]" if ends else ""


def spending(entry: dict[str, Any], name: str) -> str:
    """Write what an entry spent on a run and task. It is blank where that is unknown, or where no model was used."""
    amount = entry["spent"][name]
    if amount is None or entry["kind"] == "controller" or (name != "seconds" and not entry["spent"]["tokens"]):
        return ""
    return (
        f"{amount:,.0f}"
        if amount >= 100
        else f"{amount:.2f}"
        if name == "cost_usd" and amount >= 0.1
        else f"{amount:.3g}"
    )


def footnotes(marks: Iterable[str]) -> dict[str, str]:
    """Give each of these marks a letter."""
    used = set(marks)
    return dict(zip((mark for mark in MARKS if mark in used), ascii_lowercase, strict=False))


def meaning(mark: str) -> str:
    """Return a mark's meaning as a footnote, which is a sentence for readers who never used the command."""
    return f"{'One run a task: ' + MARKS[mark] if mark == 'one_run' else capitalised(MARKS[mark].partition(';')[0])}."


def further_tasks(comparison: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the standings of each task that has no leaderboard to itself."""
    shown = [(board["tasks"], board["metric"]) for board in comparison["leaderboards"]]
    return [board for board in comparison["by_task"] if (board["tasks"], board["metric"]) not in shown]


def finding(pair: dict[str, Any]) -> str:
    """Return a pair's verdict in a few words."""
    if not pair["is_shown"]:
        return "too few runs" if pair["interval"] is None else "could be chance"
    return ("higher" if pair["difference"] > 0 else "lower") + (" in these runs" if pair["fewest_runs"] == 1 else "")


def answer(board: dict[str, Any], top_pair: dict[str, Any] | None) -> str:
    """Say who leads a leaderboard, and whether the lead over the next entry is more than chance."""
    entries, metric = board["entries"], in_a_sentence(board["metric"])
    where = f"On {tasks_of(board)} ({board['split']}),"
    leaders = [entry for entry in entries if entry["rank"] == 1]
    if board["higher_is_better"] is None:
        return f"{where} entries are not ranked: nothing says whether more or less {metric} is better."
    if board["metric"] == SOLVE_RATE and not any(entry["mean"] for entry in entries):
        return f"{where} no entry solved an episode."
    if all(entry["kind"] == "floor" for entry in entries):
        return f"{where} there is only random play, with {_score(board, entries[0])}."
    if not leaders:
        return f"{where} no entry has a rank: each has a mark that rules it out, or scored zero."

    best, score = leaders[0], _score(board, leaders[0])
    if len(leaders) > 1:
        said = [f"{where} {listed([entry['name'] for entry in leaders])} tie for first, with {score}."]
    elif top_pair is None:
        said = [f"{where} {best['name']} has {score}."]
    else:
        gap = f"{figure(board, top_pair['difference'], '+')}{' points' * board['is_rate']}"
        gap = f"{gap} {span(board, top_pair['interval'], '+')}".rstrip()
        said = [f"{where} {best['name']} is first, with {score}."]
        said.append(f"Against {top_pair['b']}, which is next, the difference of means is {gap}{_judged(top_pair)}")
    marks = dict.fromkeys(mark for entry in leaders for mark in entry["marks"] if mark != "one_run")
    for mark in marks:
        said.append(f"For {listed([one['name'] for one in leaders if mark in one['marks']])}, {MARKS[mark]}.")
    sign = 1 if board["higher_is_better"] else -1
    better = [one for one in entries if not one["rank"] and sign * (one["value"] - best["value"]) > 0]
    if above := [one["name"] for one in better if one["kind"] != "floor"]:
        said.append(f"The better figure of {listed(above)} has a mark that rules out a rank.")
    return " ".join(said + ["Random play has a better figure."] * (len(above) < len(better)))


def _score(board: dict[str, Any], entry: dict[str, Any]) -> str:
    shown = f"{figure(board, entry['value'])}{'%' * board['is_rate']} {span(board, entry['interval'])}"
    return f"{in_a_sentence(board['metric'])} {shown}".rstrip()


def _judged(pair: dict[str, Any]) -> str:
    if pair["interval"] is None:
        return ". To judge that takes more than one run of each."
    if not pair["is_shown"]:
        return ", which chance could account for."
    if pair["fewest_runs"] == 1:
        return " in these runs. One run does not show how the next would go."
    return ", which is more than the chance in runs and starts."
