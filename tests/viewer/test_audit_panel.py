"""The audit, as a person reads it."""

import shutil

import pytest

from boards import mirrored
from support import EXIT, KEY, Outcome, level_text

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow


def test_findings_are_shown_as_text_and_attempts_are_flagged(page, site, lab):
    run = lab.run(f"ls\n# %%\ncat ../events.jsonl\n# %%\n{EXIT}", *site.small, "limits.max_seconds_per_task=600")
    clean = Outcome(shutil.copytree(site.runs.scripted.path, run.path.with_name("clean")))
    name = "<img src=leak onerror=window.ran=1>.txt"
    (run.workspace / name).write_text(KEY + "\n" + level_text([mirrored(run.rows()[1]["start"])]))

    def address(path, shown):
        return f"{path}?run=dev/{shown.path.name}&task={shown.name}"

    with page.serving(lab.folder / "experiments"):
        page.visit(address("/run/overview", clean))
        expect(page.locator("#audit-line")).to_have_text("No finding")
        expect(page.locator("#undermined")).to_be_hidden()

        page.visit(address("/run/overview", run))
        expect(page.locator("#audit-line")).to_have_text("4 findings")
        page.locator("#undermined a").click()
        expect(page.locator(".finding .badge")).to_have_text(["Exposure", "Exposure", "Conduct", "Conduct"])
        expect(page.locator(".finding pre").first).to_have_text(f"episode 1: workspace/{name}:3")
        expect(page.locator("#exposure tbody td:nth-child(2)")).to_have_text(["1", "0", "3"])
        page.get_by_role("button", name="Run the full audit").click()
        expect(page.locator("#verdict")).to_contain_text("This is the full audit")
        expect(page.locator("#overlap")).to_contain_text("test in train")
        assert KEY not in page.content()
        page.settle()

        page.visit(address("/run/conversation", run))
        flagged = page.locator(".call:has([data-escape])")
        expect(flagged).to_have_count(1)
        flagged.locator("summary").click()
        expect(flagged.locator(".callout")).to_have_text("It tried to read the run's records: ../events.jsonl")
