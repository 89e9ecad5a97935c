"""The short audit that ends a run."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.audit.report import FORMAT
from harness.errors import NewerFormat
from harness.store.files import MALFORMED, Damaged, read_json, write_json
from harness.terminal import note, printable

AUDIT_FILE = "audit.json"


def close_with_audit(result: dict[str, Any], data: str | None) -> dict[str, Any]:
    """Add `audit` to the result of a run that has ended, and store it where no sandbox looks. Never raises."""
    if result["state"] not in ("finished", "incomplete") or not any(task["final"] for task in result["tasks"].values()):
        return result
    try:
        from harness.audit.run import audit_run

        # Its settings are those that this process has just run.
        audit = audit_run(Path(result["run"]), data=Path(data) if data else None, trust=True, short=True)
        result = result | {"audit": audit}
        write_json(Path(result["run"], AUDIT_FILE), audit)
    except (Exception, KeyboardInterrupt) as error:
        note(f"The short audit failed ({type(error).__name__}). The run is unharmed: `playfield audit` tries again.")
    return result


def stored_audit(run: Path) -> dict[str, Any] | None:
    """The short audit of a run that another process ended, if it can be shown."""
    try:
        audit = read_json(run / AUDIT_FILE, FORMAT)
        list(closing_lines({"audit": audit}))
    except NewerFormat as error:
        note(str(error))
        return None
    except (Damaged, *MALFORMED):
        return None
    return audit


def closing_lines(result: dict[str, Any]) -> Iterator[str]:
    if audit := result.get("audit"):
        from harness.audit.wording import headline, verdict

        yield f"\nShort audit: {verdict(audit)}"
        yield from (printable(f"  {headline(finding, audit)}") for finding in audit["findings"])
        if audit["findings"] or audit["not_made"]:
            yield "  `playfield audit` on the run folder gives the details."
