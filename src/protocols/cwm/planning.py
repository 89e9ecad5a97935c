"""PlanInCWM: a search in the accepted model, which plays nothing."""

from harness import Code, Fault, Json, is_too_deep
from protocols.cwm.acting import history
from protocols.cwm.settings import CwmSettings
from protocols.vanilla.experience import Experience
from protocols.vanilla.exploration import allowance, fault_in
from protocols.vanilla.live import Live

_PROOFS = ("goal_achieved", "exhausted")


def plan(code: Code, settings: CwmSettings, experience: Experience, live: Live) -> dict[str, Json]:
    planner, execution = settings.planner, settings.execution
    limits = {
        "seconds": planner.max_seconds_per_planner_call,
        "cwm_calls": planner.max_cwm_calls_per_planner_call,
        "nodes": planner.max_nodes_per_planner_call,
        "depth": min(planner.max_depth_per_planner_call, live.episode.steps_left),
    }
    question = {"limits": limits, "recorded": experience.digests(), "seconds": execution.max_seconds_per_call}
    # The search stops itself. This is for coming to its start, and for code that will not be stopped.
    seconds = planner.max_seconds_per_planner_call + execution.max_seconds_per_RunController
    try:
        with code.calling(allowance(settings, seconds, "protocol.planner.max_seconds_per_planner_call")) as call:
            answer = call("plan", question | history(experience, live))
        if fault := fault_in(None if is_too_deep(answer) else answer):
            raise fault
    except Fault as fault:
        return {"status": "Incomplete", "path": None, "error": fault.message[-settings.feedback.max_error_chars :]}
    actions = answer["actions"] if isinstance(answer.get("actions"), list) else []
    reply = {
        "status": "Completed",
        "path": None,
        "n_actions": len(actions),
        "goal_achieved": answer.get("achieved"),
        "utility": answer.get("utility"),
        "optimality_proven": answer.get("reason") in _PROOFS,
        "n_states_searched": answer.get("states"),
        "search_stop_reason": answer.get("reason"),
    }
    if not actions:
        return reply | {"message": "No way was found that has any utility and predicts an unrecorded observation."}
    experience.set_facts(plans=(number := experience.fact("plans", 0) + 1))
    path = f"plans/plan_{number}.py"
    return reply | {"path": path, "files": {path: f"ACTIONS = {actions!r}\n"}}
