"""Whether each score has its receipt, and whether the final is the controller that the agent handed in."""

import re
from collections.abc import Iterator
from contextlib import suppress

from harness.audit.checks import Check, Finding
from harness.audit.effort import OUT_OF_TIME, Effort
from harness.audit.report import counted
from harness.results import StoredTask, Unreadable
from harness.results.plain import mapping
from harness.results.receipts import TOO_LARGE, TOO_SLOW, check_receipt
from harness.results.summaries import read_summary
from harness.results.task import FINAL
from harness.store import receipt
from harness.store.files import hash_tree

_NO_SCORES = ("workspace", "agent", "protocol", FINAL)
_NOT_READ = (TOO_LARGE, TOO_SLOW)
_NUMBER = re.compile(r"[0-9]{1,9}")


def score_folders(task: StoredTask) -> list[str]:
    """Those on the disk, complete or not, with the final last."""
    folder = task._folder
    tops = [name for name, is_folder in folder.names().items() if is_folder and name.isidentifier()]
    numbered = [
        f"{top}/{name}"
        for top in sorted(set(tops) - set(_NO_SCORES))
        for name in sorted(filter(_NUMBER.fullmatch, (folder / top).names()), key=int)
    ]
    return [*numbered, *[FINAL] * (FINAL in tops)]


def check_receipts(task: StoredTask, effort: Effort) -> Check:
    findings, gaps, unlisted = [], [], []
    if task.record.get("state") == "finished":
        scored = [name for name in score_folders(task) if task._folder.stamp(f"{name}/{receipt.SUMMARY}")]
        unlisted = sorted({FINAL, *scored} - set(task.scores))
    for name in unlisted:
        findings.append(_defect(f"The score {name} is not on record.", "the task has finished, and run.json lacks it"))
    for name in reversed([*unlisted, *task.scores]):
        if effort.is_spent:
            gaps.append(OUT_OF_TIME)
            break
        found = check_receipt(task._run_folder, f"{task.name}/{name}", is_late=lambda: effort.is_spent)
        gaps += [f"{name}/{problem}" for problem in found["problems"] if problem.endswith(_NOT_READ)]
        if found["state"] == "missing":
            findings.append(_defect(f"The score {name} has no receipt.", f"{name}/{receipt.RECEIPT} is missing"))
        elif problems := [problem for problem in found["problems"] if not problem.endswith(_NOT_READ)]:
            findings.append(_defect(f"The receipt of {name} does not hold.", *problems))
        elif found["state"] == "intact":
            gaps.append("their signatures need the run's key")
    if not task.scores and not findings:
        return Check("receipts", "nothing has been scored", made=False)
    detail = "; ".join([f"{counted(len(task.scores), 'receipt')} compared with the files", *dict.fromkeys(gaps)])
    return Check("receipts", detail, findings, made=not gaps)


def check_lineage(task: StoredTask) -> Check:
    if FINAL not in task.scores:
        return Check("lineage", "there is no final score", made=False)
    frozen: dict[str, list[str]] = {}
    findings: list[Finding] = []
    choice, late_calls = None, []
    for event in task.each_event("frozen", "final_choice", "tool_call"):
        if event["type"] == "frozen":
            frozen.setdefault(str(event.get("name")), []).append(str(event.get("sha256")))
        elif event["type"] == "final_choice":
            choice = event.get("submission")
        elif FINAL in frozen:
            late_calls.append(f"tool call {event.get('id')}")
    for name in task.scores:
        findings += _broken_links(task, name, frozen.get(name, []))
    origin = "the code that was frozen for it"
    if type(choice) is int:
        origin = f"submission {choice}"
        findings += _wrong_choice(task, choice, frozen)
    if late_calls:
        findings.append(_defect("The agent went on working after the final had begun.", *late_calls))
    return Check("lineage", f"the final was compared with {origin}, and each score with the transcript", findings)


def _broken_links(task: StoredTask, name: str, frozen: list[str]) -> Iterator[Finding]:
    if not frozen:
        yield _defect(f"The transcript does not say what {name} played.", f"events.jsonl has no `frozen` of {name}")
        return
    hashes = {f"frozen ({number})": sha256 for number, sha256 in enumerate(frozen, 1)}
    with suppress(Unreadable):  # What is missing is for the receipts to report.
        hashes["summary.json"] = read_summary(task._folder, name)["controller_sha256"]
    with suppress(Unreadable):
        seal, prefix = task._folder.document(f"{name}/{receipt.RECEIPT}", receipt.FORMAT, masked=False), "controller/"
        files = mapping(seal.get("files"))
        hashes["the receipt"] = hash_tree({p.removeprefix(prefix): h for p, h in files.items() if p.startswith(prefix)})
    if len(set(hashes.values())) > 1:
        evidence = (f"{source}: {sha256[:16]}" for source, sha256 in hashes.items())
        yield _defect(f"The controller of {name} is not the one that was frozen.", *evidence)


def _wrong_choice(task: StoredTask, choice: int, frozen: dict[str, list[str]]) -> Iterator[Finding]:
    final, chosen = (frozen.get(name, ["none"])[-1] for name in (FINAL, f"submissions/{choice}"))
    if final != chosen:
        evidence = (f"final: {final[:16]}", f"submissions/{choice}: {chosen[:16]}")
        yield _defect("The final did not play the submission that was chosen.", *evidence)
    if mapping(task.run.config.get("controller")).get("final") == "last" and f"submissions/{choice + 1}" in frozen:
        yield _defect("The final did not play the last submission.", f"it played submission {choice}")


def _defect(message: str, *evidence: str) -> Finding:
    """A record cannot say who changed it, so this is never put down to the agent."""
    return Finding("defect", message, evidence=evidence, undermines=True)
