"""Every panel, as a person uses it."""

import re
import signal

import pytest

from live_game import RESET, SINGLE, UPDATE, changed, corridor, play, plays
from support import Outcome, wait_until

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
ROWS = ".runs tbody tr"


def follow(page, act):
    with page.expect_navigation():
        act()
    page.settle()


@pytest.mark.exhaustive
def test_runs_are_listed_searched_sorted_and_picked(page, site):
    page.visit("/")
    states = page.locator(f"{ROWS} .state").all_inner_texts()
    assert sorted(states) == ["Crashed", "Damaged", "Dry run", *["Finished"] * 4]
    page.keyboard.press("/")
    page.keyboard.type("sandbox=false")
    expect(page.locator(ROWS)).to_have_count(1)
    expect(page.locator(ROWS)).to_contain_text(re.compile(r"33\.3%.*No sandbox", re.DOTALL))
    page.reload()
    expect(page.locator(ROWS)).to_have_count(1)

    page.visit("/")
    follow(page, page.locator("#folders a", has_text="corridors").click)
    follow(page, page.get_by_role("link", name="Solved, with").click)
    assert page.locator(f"{ROWS} .score > b").all_inner_texts() == ["100.0%", "33.3%"]
    page.locator("[name=pick]").first.check()
    follow(page, page.get_by_role("button", name="Compare 1 run").click)
    expect(page.locator("#leaderboard tbody tr")).to_have_count(1)
    expect(page.locator("#test-lists")).to_contain_text("2 times")

    page.visit("/?state=crashed")
    page.keyboard.press("j")
    follow(page, lambda: page.keyboard.press("Enter"))
    expect(page.locator("#trouble")).to_contain_text("playfield resume")


def test_the_printed_address_opens_the_viewer_and_leaves_one_to_bookmark(page, site):
    page.context.clear_cookies()
    assert page.request.get(site.url).status == 401
    page.visit(f"/?token={site.token}&in=corridors")
    expect(page).to_have_url(f"{site.url}/?in=corridors")
    page.visit("/?in=corridors")


def test_the_overview_gives_the_score_and_verifies_it(page, site):
    page.visit(site.address("/run/overview", site.runs.short))
    low, high = site.runs.short.summary()["interval"]
    for text in ("33.3%", "2 of 6 solved", f"{low:.1%} to {high:.1%}", "6 distinct starts, not held out"):
        expect(page.locator("#headline")).to_contain_text(text)
    assert page.locator("#game img").evaluate("image => image.decode().then(() => image.naturalWidth)") > 0
    expect(page.locator("#trust")).to_contain_text("Signed")
    expect(page.locator("#trust")).to_contain_text("sandbox=false")
    expect(page.locator("#tampered")).to_be_hidden()
    page.get_by_text("Configuration").click()
    expect(page.locator("#configuration pre")).to_contain_text("experiment_name: corridors")
    page.get_by_role("button", name="Replay and verify").click()
    expect(page.locator("#verification")).to_contain_text("Replayed 6 episodes")
    follow(page, page.locator(".tiles a").nth(3).click)
    expect(page.locator(".stage h2")).to_have_text("Episode 3")


def test_a_transcript_full_of_markup_stays_text(page, site, markup):
    page.visit(site.address("/run/conversation", site.runs.talker))
    expect(page.locator(".said strong")).to_have_text("bold")
    assert markup in page.locator(".said p").inner_text()
    assert page.locator(".said pre").inner_text().strip() == markup
    page.keyboard.press("e")
    expect(page.locator("[data-on-unfold]")).to_have_count(0)
    first, unanswered, early = (page.locator(".call").nth(number) for number in range(3))
    expect(first.locator("pre .t-nt").first).to_be_visible()
    assert first.locator("pre").all_inner_texts()[1:] == [markup, markup]
    expect(unanswered).to_contain_text("no result")
    expect(early).to_contain_text("status 2")
    assert page.locator("main :is(script, img, style, [onload], .prose a)").count() == 0

    jumps = page.locator("#jumps a")
    expect(jumps.locator(".what")).to_have_text(["SubmitSolution", "SubmitSolution", "Final"])
    jumps.nth(1).click()
    expect(page.locator("li:target")).to_contain_text("Submission 1")
    expect(page.locator("li:target")).to_be_in_viewport()
    page.keyboard.press("p")
    expect(page.locator(":focus")).to_contain_text("Submission 0")
    follow(page, early.get_by_text("Show the whole event").click)
    expect(page.locator("main")).to_contain_text("the far end")


def test_a_dry_run_shows_its_prompt_and_workspace(page, site):
    page.visit(site.address("/run/conversation", site.runs.dry))
    expect(page.locator(".prose")).to_contain_text("SubmitSolution")
    follow(page, page.get_by_role("link", name="solution.py").click)
    expect(page.locator(".code")).to_contain_text("def get_controller")


def test_the_player_steps_scrubs_and_plays(page, site):
    page.visit(site.address("/run/episodes", site.runs.right, episode=4))
    position, text = page.locator("#position"), page.locator("#as-text pre")
    page.get_by_text("As text").click()
    expect(text).to_contain_text("#@$    .#")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(position).to_have_text("2 / 5")
    expect(text).to_contain_text("#  @$  .#")
    expect(text).to_be_visible()
    expect(page.locator(".plan")).to_contain_text("A plan of 2 actions, made at step 2")
    expect(page.locator("#note")).to_contain_text("118")
    expect(page.locator("#player .plot")).to_have_attribute("aria-label", "Left")
    expect(page).to_have_url(re.compile("step=2"))
    page.reload()
    expect(position).to_have_text("2 / 5")
    page.locator("#scrub").fill("1")
    expect(position).to_have_text("1 / 5")
    page.keyboard.press(" ")
    expect(position).to_have_text("5 / 5")
    expect(page.locator("[data-shows=return]")).to_have_text("10.5")
    follow(page, lambda: page.keyboard.press("j"))
    expect(position).to_have_text("0 / 6")


def test_two_runs_play_side_by_side_on_one_start(page, site):
    page.visit(site.address("/run/episodes", site.runs.short))
    follow(page, lambda: page.keyboard.press("f"))
    expect(page.locator("#episode-count")).to_have_text("4 of 6 episodes")
    follow(page, lambda: page.select_option("[name=vs]", f"corridors/{site.runs.right.path.name}"))
    expect(page.locator(".stage .outcome")).to_have_text(["Unsolved", "Solved"])
    expect(page.locator("#as-text pre")).to_contain_text(["#@$  .#", "#@$  .#"])
    page.keyboard.press("End")
    expect(page.locator("#as-text pre")).to_contain_text(["#@$  .#", "#   @*#"])
    boards = page.locator(".board img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert boards == [7 * 32] * 2


def test_artifacts_are_shown_and_never_run(page, site, markup):
    run = site.runs.talker
    page.visit(site.address("/run/artifacts", run))
    expect(page.locator(".code .t-k").first).to_have_text("class")
    for name in ("page.html", "picture.svg", "fake.png", "<img src=x>.log"):
        page.visit(site.address("/run/artifacts", run, path=f"workspace/{name}"))
        assert page.locator(".code").inner_text().strip() == markup
    page.visit(site.address("/run/artifacts", run, path="workspace/page.html"))
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_text() == markup
    follow(page, page.get_by_role("link", name=re.compile(r"\.gif")).first.click)
    assert page.locator(".media img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 320
    follow(page, page.get_by_text("Diff between submissions").click)
    expect(page.locator(".diff .removed code")).to_have_text("ACTION = 0")
    expect(page.locator(".diff .added code")).to_have_text("ACTION = 3")


@pytest.mark.exhaustive
def test_graphs_of_a_task_and_of_a_folder(page, site):
    page.visit(site.address("/run/graphs", site.runs.talker))
    titles = page.locator(".block-plot h2").all_inner_texts()
    assert titles[:3] == ["loss", "Solve rate against submissions", "Solve rate against time"]
    loss = page.locator(".block-plot").first
    expect(loss.locator(".scatterlayer .trace")).to_have_count(2)
    loss.locator(".plot-legend button").first.click()
    expect(loss.locator(".scatterlayer .trace")).to_have_count(1)

    page.visit("/graphs?in=corridors")
    expect(page.locator("#figure figcaption")).to_contain_text("(a) Played with sandbox=false.")
    expect(page.locator("#hidden summary")).to_contain_text("2 runs hidden")
    tips = page.locator(".wide [data-trace]:has(text) title")
    assert sorted(re.findall(r"[\d.]+%", " ".join(tips.all_text_contents()))) == ["100.0%", "33.3%"]
    follow(page, lambda: page.select_option("[name=unfinished]", "1"))
    expect(page.locator("#hidden summary")).to_contain_text("1 run hidden")
    follow(page, lambda: page.select_option("[name=aggregate]", "iqm"))
    assert "scripted: 0.0%" in " ".join(tips.all_text_contents())


def test_the_comparison_is_that_of_the_report(page, site):
    report = site.lab.json("report", site.folder / "corridors")
    page.visit("/comparison?in=corridors")
    expect(page.locator("#leaderboard .entry-name > b")).to_have_text([entry["name"] for entry in report["entries"]])
    expect(page.locator("#leaderboard .value")).to_have_text(["100.0%", "33.3%"])
    expect(page.locator("#leaderboard tbody tr").last).to_contain_text("No sandbox")
    for text in ("+66.7", "4 / 0 / 2", "0.125", report["pairs"][0]["verdict"]):
        expect(page.locator("#pairs")).to_contain_text(text)
    follow(page, lambda: page.select_option("[name=metric]", "mean_return"))
    expect(page.locator("#leaderboard .value").first).to_have_text("10.65")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    assert "10.65" in download.value.path().read_text()


@pytest.mark.exhaustive
def test_a_plugin_adds_a_tab_and_adds_to_the_player(page, site, markup):
    page.visit(site.address("/run/overview", site.runs.talker))
    follow(page, lambda: page.keyboard.press("6"))
    expect(page.locator(".block-facts dd")).to_have_text(["40", "\N{EN DASH}", markup])
    expect(page.locator(".plot .xtitle")).to_have_text(markup)
    assert page.locator(".plot a, .prose a").count() == 0
    assert page.locator(".pictures img").evaluate_all("all => all.map(image => image.naturalWidth)") == [320, 8]
    follow(page, page.get_by_role("link", name="choose").click)
    expect(page.locator(".block-facts")).to_contain_text("this one")
    follow(page, page.get_by_role("link", name="watch 2").click)
    expect(page.locator(".detail")).to_contain_text("step 1 of episode 2")
    expect(page.locator("#note dd").last).to_have_text(markup)
    page.keyboard.press("ArrowRight")
    wait_until(lambda: page.locator("#player .plot").evaluate("plot => plot.layout.shapes[0].x0") == 2)
    follow(page, lambda: page.keyboard.press("k"))
    expect(page.locator(".card", has_text="The controller's fault")).to_contain_text("ValueError: </script>")
    follow(page, page.get_by_role("link", name="Broken").click)
    expect(page.locator(".block-text p")).to_have_text(
        ["there are 3 scores", "TypeError: it gave a str, which is not a block"]
    )


def test_a_plugin_adds_a_film_to_a_command(page, site):
    page.visit(site.address("/run/conversation", site.runs.talker))
    command = page.locator("[data-command]").first
    expect(command).to_contain_text("The panel Broken failed: KeyError")
    command.get_by_role("button", name="Load playback").click()
    shown = command.locator("figure:visible")
    expect(shown).to_have_text("frame 10")
    expect(command.locator(".film")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(shown).to_have_text("frame 20")
    assert shown.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 20
    command.get_by_role("slider").fill("0")
    expect(shown).to_have_text("frame 10")
    page.keyboard.press(" ")
    expect(command.locator("output")).to_have_text("3 / 3")


@pytest.mark.exhaustive
def test_the_live_game_the_world_model_and_a_calls_playback(page, site):
    wrong = changed(
        "transition", "right = step\ndef step(state, action): return right(state, action * (state.reward is None))"
    )
    calls = [f"{wrong}\n{UPDATE}; {RESET}", plays(3, 3, 3), UPDATE]
    folder = site.lab.folder / "modelled"
    run = play(site.lab, "cwm", calls, corridor(site.lab), SINGLE, f"output_root={folder}")

    def card(title):
        return page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))

    with page.serving(folder):
        page.visit(f"/run/conversation?run={run.path.relative_to(folder)}&task={run.name}")
        call, refused = (page.locator("[data-command]").nth(number) for number in (2, 3))
        expect(call.locator(".excerpt")).to_have_text("prediction_mismatch: 2 real actions.")
        expect(refused.locator(".excerpt")).to_have_text("Refused")
        expect(page.locator("#jumps .bad")).to_have_text("refused")
        call.get_by_role("button", name="Load controller playback").click()
        expect(call.locator("figure:visible")).to_contain_text("Step 0: the start")
        expect(call.locator("figure:visible")).to_be_in_viewport(ratio=1)
        page.keyboard.press("End")
        expect(call.locator("figure:visible")).to_contain_text("Step 2: after action right (3), reward -0.1")

        follow(page, page.get_by_role("link", name="Live game").click)
        expect(card("Experience").locator("dd").first).to_have_text("3")
        expect(card("Controller calls").locator("td")).to_have_text(
            ["Call 1", "2", "2", "3", "prediction_mismatch", "no"]
        )

        follow(page, page.get_by_role("link", name="CWM").click)
        expect(card("Phases").locator("tr").last.locator("td").last).to_have_text("3")
        expect(page.locator("figcaption")).to_have_text(["Before action right (3)", "Predicted", "Observed"])
        for width in (360, 800, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            boxes = [picture.bounding_box() for picture in page.locator(".pictures img").all()]
            assert len({(box["y"], round(box["width"])) for box in boxes}) == 1, width
            assert boxes[-1]["x"] + boxes[-1]["width"] <= width
        assert card("Accepted versions").bounding_box()["width"] == card("Phases").bounding_box()["width"]
        follow(page, page.get_by_role("link", name="Model 1").click)
        expect(card("model_initial_state.py")).to_contain_text("def get_initial_state")


@pytest.mark.exhaustive
def test_every_panel_fits_a_phone_in_the_dark(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    page.visit("/")
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.keyboard.press("t")
    tabs = ("overview", "conversation", "episodes", "artifacts", "diff", "graphs")
    addresses = [site.address(f"/run/{tab}", site.runs.talker, name="Thinking") for tab in (*tabs, "panel")]
    for address in ("/", "/graphs", "/comparison", *addresses):
        page.visit(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
        assert page.evaluate(background) != light


@pytest.mark.exhaustive
def test_a_run_updates_live_and_is_not_running_once_killed(page, site):
    folder = site.lab.folder / "live"
    folder.mkdir()
    arguments = ["run", "agent=talker", "agent.gate=go", f"output_root={folder}", *site.small]
    with page.serving(folder):
        page.visit("/")
        expect(page.locator("main")).to_contain_text("No runs here yet")
        with site.lab.start(*arguments, **site.variables) as process:
            try:
                expect(page.locator(f"{ROWS} .state")).to_have_text("Running")
                follow(page, page.locator(f"{ROWS} .name a").click)
                follow(page, lambda: page.keyboard.press("2"))
                page.locator(".reasoning summary").click()
                (Outcome(folder / "dev/latest").workspace / "go0").touch()
                expect(page.locator(".reasoning .excerpt")).to_have_text(["thought 0", "thought 1"])
                expect(page.locator(".reasoning[open]")).to_have_count(1)
            finally:
                process.send_signal(signal.SIGKILL)
        expect(page.locator("#heading .state")).to_have_text("Crashed")
        expect(page.locator("main[data-updating]")).to_have_count(0)
