"""`playfield verify`, `doctor`, `probe` and `agentcheck`."""

from argparse import Namespace
from dataclasses import asdict

from harness.cli.output import emit
from harness.errors import InputError
from harness.terminal import columns


def verify(arguments: Namespace) -> int:
    from harness.store.verify import verify as verify_run

    result = verify_run(arguments.run, arguments.data, arguments.trust)
    passed = not result.failures and not (arguments.strict and result.not_checked)
    counts = f"{result.scores} scores checked, {result.episodes:,} episodes replayed"
    verdict = "NOT VERIFIED" if not passed else "Verified in part" if result.not_checked else "Verified"
    lines = [*(f"FAILED  {one}" for one in result.failures), *(f"Not checked: {one}" for one in result.not_checked)]
    emit(arguments, {"ok": passed, **asdict(result)}, [*lines, f"{verdict}: {counts}."])
    return 0 if passed else 1


def doctor(arguments: Namespace) -> int:
    from harness.checks.doctor import examine

    findings = examine()
    passed = all(finding.ok for finding in findings)
    lines = columns(
        (("FAILED" if not one.ok else "WARNING" if one.warning else "ok", one.name, one.detail) for one in findings),
        indent="",
    )
    emit(arguments, {"ok": passed, "checks": [asdict(finding) for finding in findings]}, lines)
    return 0 if passed else 1


def probe(arguments: Namespace) -> int:
    from harness.sandbox.choice import BACKENDS, require_linux
    from harness.sandbox.landlock import WEAKER, Landlock

    require_linux()
    from harness.checks.probe import run_probes

    choices = {"sandbox=true": "", **{f"sandbox={name}": name for name in BACKENDS}}
    *earlier, chosen = arguments.overrides or ["sandbox=true"]
    if earlier or chosen not in choices:
        raise InputError(f"probe takes one of {', '.join(choices)}, or nothing.")
    backend, results = run_probes(choices[chosen])
    passed = all(result.ok for result in results)
    rows = [
        (
            "FAILED" if not one.ok else "weaker" if one.weaker else "ok",
            one.rule,
            one.attempt,
            one.sandboxed,
            one.control,
        )
        for one in results
    ]
    lines = [*columns([("", "Rule", "Attempt", "Sandboxed", "Control"), *rows], indent=""), ""]
    weaker = WEAKER if isinstance(backend, Landlock) else ()
    lines += ["Weaker than under bubblewrap:", *(f"- {one}" for one in weaker), ""] if weaker else []
    verdict = "The sandbox holds." if passed else "THE SANDBOX DOES NOT HOLD, or a control did not work."
    facts = {"ok": passed, "sandbox": backend.name, "weaker": weaker, "probes": [*map(asdict, results)]}
    emit(arguments, facts, [*lines, f"Back end: {backend.name}. {verdict}"])
    return 0 if passed else 1


def agentcheck(arguments: Namespace) -> int:
    from harness.checks.agentcheck import check_agents

    checks = check_agents(arguments.overrides, live=arguments.live)
    passed = all(False not in (one.bare, one.sandboxed, one.live) for one in checks.values())
    words = {True: "ok", False: "FAILED", None: "-"}
    rows = [
        (name, one.version or "-", words[one.bare], words[one.sandboxed], words[one.live], " ".join(one.notes))
        for name, one in checks.items()
    ]
    lines = columns([("Agent", "Version", "Bare", "Sandboxed", "Live", ""), *rows], indent="")
    emit(arguments, {"ok": passed, "agents": {name: asdict(one) for name, one in checks.items()}}, lines)
    return 0 if passed else 1
