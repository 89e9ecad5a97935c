"""A player's replies stand beside the board, as text."""

import pytest

from players import in_turn, play

pytestmark = pytest.mark.slow


@pytest.mark.exhaustive
def test_each_reply_is_shown_at_its_step(site, page, lab, markup):
    from playwright.sync_api import expect

    replies = in_turn(f"{markup}<answer>up</answer>", "No idea.", "Back, then. <answer>down, left</answer>")
    run, model = play(lab, replies, "controller.n_episodes=1", "controller.max_moves=3", reasoning="Let me see.")
    with page.serving(run.path.parent):
        query = f"?run={run.path.name}&task={run.name}"
        page.visit(f"/run/overview{query}")
        expect(page.locator("#trust")).to_contain_text(model.url)
        page.visit(f"/run/episodes{query}")
        note = page.locator("#note")
        expect(note.locator("dd")).to_have_text(["Let me see.", f"{markup}<answer>up</answer>"])
        board, beside = page.locator(".board img").bounding_box(), note.bounding_box()
        assert beside["x"] >= board["x"] + board["width"]
        assert beside["y"] < board["y"] + board["height"]
        page.click("#forward")
        expect(note.locator("dd")).to_have_text(["No idea.", "Let me see.", "Back, then. <answer>down, left</answer>"])
        page.settle()
