"""Which runs are attempts at the same thing, and what to call it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.results.conditions import Column, brief, canonical, flattened
from harness.results.defaults import declared, defaults_of, with_defaults
from harness.results.estimates import Stratum
from harness.results.plain import mapping
from harness.results.task import StoredTask

_GROUPS = ("agent", "protocol", "features", "limits", "controller")
_GROUPS_OF_A_SCORE = ("controller",)
_NO_PART_OF_AN_ENTRY = {
    "agent.seed",
    "limits.experiment_deadline_unix",
    "limits.max_sweep_cost_usd",
    "limits.max_actions_per_episode",  # This and the next two belong to the column.
    "controller.max_moves",
    "controller.split",
    "controller.n_episodes",
    "controller.n_videos",
    "controller.workers",
}
_MOST_SETTINGS_IN_A_NAME = 3
_USUAL = {"sandbox": True, "features": "none"}


@dataclass(eq=False)
class Entry:
    name: str
    members: dict[Column, list[StoredTask]] = field(default_factory=dict)
    strata: dict[Column, Stratum] = field(default_factory=dict)

    @property
    def tasks(self) -> list[StoredTask]:
        return [task for tasks in self.members.values() for task in tasks]


def settings_of(task: StoredTask) -> dict[str, Any]:
    """All that an experimenter chose and that could move the score, but for seeds."""
    config, is_score = task.run.config, task.run.command == "score"
    chosen = {"sandbox": config.get("sandbox"), "sandbox_read_only": config.get("sandbox_read_only")}
    # It counts for a given controller too, since a chat's observations hold the rules.
    chosen["problem.info_mode"] = mapping(config.get("problem")).get("info_mode")
    if is_score:
        chosen["sha256"] = task.final and task.final["controller_sha256"][:12]
    else:
        chosen["first_obs_in_prompt"] = config.get("first_obs_in_prompt")
        problem, usual = with_defaults(config, "problem"), defaults_of("problem", task.run.problem)
        for name in declared(config, "problem", "training_only"):
            chosen |= {f"problem.{name}": problem.get(name)} if problem.get(name) != usual.get(name) else {}
    for group in _GROUPS_OF_A_SCORE if is_score else _GROUPS:
        if group == "features":
            chosen[group] = "+".join(sorted(task.run.features)) or "none"
        settings = config.get(group) if group == "features" else with_defaults(config, group)
        chosen |= {name: value for name, value in flattened(settings, group).items() if value != {}}
    left_out = _NO_PART_OF_AN_ENTRY | {f"agent.{name}" for name in declared(config, "agent", "changeable_on_resume")}
    return {name: value for name, value in chosen.items() if name not in left_out}


def differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for chosen in settings for name in chosen)
    return [name for name in names if any(chosen.get(name) != settings[0].get(name) for chosen in settings)]


def entries_of(columns: Sequence[Column], by: str) -> tuple[list[Entry], list[str]]:
    """The entries, and what a reader should know about how they were made."""
    groups: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for column in columns:
        for task in column.members:
            label = task.run.path.parent.name if by == "experiment" else task.run.label
            variant = groups[label].setdefault(canonical(settings_of(task)), Entry(label))
            variant.members.setdefault(column, []).append(task)
    entries, notes = [], []
    for label, found in groups.items():
        variants = list(found.values())
        settings = [settings_of(variant.tasks[0]) for variant in variants]
        varied = differing(settings)
        places = Counter((column.problem, column.task) for variant in variants for column in variant.members)
        # Settings that were chosen for each game, and never for one game twice, are still one way of working.
        if by != "settings" or all(_is_alone(place, variants) for place in places):
            entries.append(_merged(label, variants, columns))
            if varied:
                notes.append(f"The runs of {label} differ in {_listed(varied)}.")
        else:
            _tell_apart(list(zip(variants, settings, strict=True)), _MOST_SETTINGS_IN_A_NAME)
            entries += variants
    seen: Counter[str] = Counter()
    for entry in entries:
        seen[entry.name] += 1
        entry.name += f" #{seen[entry.name]}" if seen[entry.name] > 1 else ""
    return entries, notes


def _is_alone(place: tuple[str, str], variants: list[Entry]) -> bool:
    return sum(any((c.problem, c.task) == place for c in variant.members) for variant in variants) == 1


def _merged(label: str, variants: list[Entry], columns: Sequence[Column]) -> Entry:
    members = {c: [task for variant in variants for task in variant.members.get(c, ())] for c in columns}
    return Entry(label, {column: tasks for column, tasks in members.items() if tasks})


def _tell_apart(variants: list[tuple[Entry, dict[str, Any]]], words_left: int) -> None:
    """Add to each name the setting that divides them most, and go on among those that are still alike."""

    def divided(name: str) -> dict[str, list[tuple[Entry, dict[str, Any]]]]:
        groups = defaultdict(list)
        for variant, chosen in variants:
            value = chosen.get(name)
            group, _, setting = name.partition(".")
            usual = defaults_of(group, None).get(setting) if group in ("limits", "controller") else _USUAL.get(name)
            is_usual = value == usual or name not in chosen
            groups["" if is_usual else f" {name.removeprefix('agent.')}={brief(value)}"].append((variant, chosen))
        return groups

    groups = max(map(divided, differing([chosen for _, chosen in variants])), key=len, default={})
    if words_left and len(groups) > 1:
        for word, group in groups.items():
            for variant, _ in group:
                variant.name += word
            _tell_apart(group, words_left - 1)


def _listed(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def unequal_limits(a: Entry, b: Entry, columns: Sequence[Column]) -> list[str]:
    """Budgets that both have, and that are not the same."""
    found: dict[str, str] = {}
    for column in columns:
        ours, theirs = settings_of(a.members[column][0]), settings_of(b.members[column][0])
        for name in differing([ours, theirs]):
            is_limit = name.startswith(("limits.", "controller.")) and not name.startswith("controller.options")
            if is_limit and name in ours and name in theirs:
                found[name] = f"{name} ({brief(ours[name])} against {brief(theirs[name])})"
    return [f"They had other limits: {_listed(list(found.values()))}."] if found else []
