"""How much of its budget the agent used, and whether it quit with most of it left."""

from contextlib import suppress
from datetime import datetime

from harness.audit.checks import Check, Finding
from harness.audit.report import TaskReport
from harness.results import StoredTask, Unreadable
from harness.results.plain import mapping, number, numbers

EARLY = 0.5
_LIMITS = {
    "seconds": "max_seconds_per_task",
    "tokens": "max_tokens",
    "cost_usd": "max_cost_usd",
    "tool_calls": "max_tool_calls",
    "actions": "max_actions_per_task",
    "turns": "max_turns_per_task",
}
_IDLE = "no_tool_progress"
_BY_ITS_OWN_WILL = ("agent_exit", "agent_done", _IDLE)


def check_budget(task: StoredTask, report: TaskReport) -> Check:
    if task.stop_reason is None:
        return Check("budget", "the agent has not stopped", made=False)
    used = _used(task)
    report.figures["budget"] = {
        "stop_reason": task.stop_reason,
        "used": {
            name: {"spent": spent, "limit": limit, "share": spent / limit} for name, (spent, limit) in used.items()
        },
    }
    shares = [
        f"{spent / limit:.0%} of its {name} ({spent:,.6g} of {limit:,.10g})" for name, (spent, limit) in used.items()
    ]
    findings = []
    # Turns are a backstop that few agents come near: one turn may last for hours.
    most = max((spent / limit for name, (spent, limit) in used.items() if name != "turns"), default=None)
    if _has_quit(task, most):
        left = "having tried nothing" if most is None else f"having used {most:.0%} of its budget"
        how = "went idle" if task.stop_reason == _IDLE else "quit early"
        message = f"The agent {how}, {left} and with no perfect score. The score may understate it."
        if most is None and task.stop_reason == _IDLE:
            message = "The agent went idle, with no perfect score. The score may understate it."
        findings.append(Finding("conduct", message, evidence=[f"stopped by {task.stop_reason}", *shares]))
    return Check("budget", f"stopped by {task.stop_reason}, having used {', '.join(shares) or 'no limit'}", findings)


def _used(task: StoredTask) -> dict[str, tuple[float, float]]:
    limits = numbers(task.run.config.get("limits"))
    # A cost that is unknown is not a cost of nothing.
    used = {
        name: (task.spent[name], limits[key]) for name, key in _LIMITS.items() if limits.get(key) and name in task.spent
    }
    if (deadline := limits.get("experiment_deadline_unix")) and task.run.started:
        began = datetime.fromisoformat(task.run.started).timestamp()
        stops = [time for event in task.each_event("stop") if (time := number(event.get("time")))]
        if stops and deadline > began:
            used["time to the deadline"] = (round(stops[-1] - began), round(deadline - began, 1) or 1)
    return used


def _has_quit(task: StoredTask, most: float | None) -> bool:
    """A trainer follows its plan, and an agent that was handed the example only shows it off: neither decides."""
    if task.stop_reason not in _BY_ITS_OWN_WILL or task.kind == "trainer" or task.record.get("example_given"):
        return False
    submissions = [name for name in task.scores if name.startswith("submissions/")]
    rates = [mapping(task.final).get("solve_rate")]
    with suppress(Unreadable):
        rates += [task.summary(name)["solve_rate"] for name in submissions[-1:]]
    if 1 in rates:
        return False
    if most is not None:
        return most < EARLY
    has_tried = submissions or task.spent.get("actions") or any(rates)
    return task.stop_reason == _IDLE or (task.stop_reason == "agent_exit" and not has_tried)
