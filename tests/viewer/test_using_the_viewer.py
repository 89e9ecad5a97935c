"""What a person expects to last, or to be told, while moving about: ticks, filters, keys, and a run that goes on."""

import re
import shutil
from itertools import accumulate

import pytest

from harness.llm.mock import Say
from harness.runner.run import score_controller
from models import KEYS, PRICE, needs, run, solving
from playfield.viewer.formats import compact, money
from support import EXIT, SUBMIT, Outcome, controller, wait_until, writes

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
ROWS = ".runs tbody tr"


def follow(page, act):
    with page.expect_navigation():
        act()
    page.settle()


def open_tab(page, name):
    follow(page, page.locator(".tabs").get_by_role("link", name=name).click)


def tick(page, outcome):
    return page.locator(f"[name=pick][value$='{outcome.path.name}']")


def test_ticks_outlast_search_sort_and_reload_and_decide_the_comparison(page, site):
    page.visit("/?in=corridors")
    tick(page, site.runs.right).check()
    page.get_by_role("searchbox").fill("sandbox=false")
    expect(page.locator(ROWS)).to_have_count(1)
    tick(page, site.runs.short).check()
    open_tab(page, "Comparison")
    expect(page.locator("#selected")).to_contain_text("2 ticked, of 4 runs")
    expect(page.locator("#leaderboard .value")).to_have_text(["100.0%", "33.3%"])

    open_tab(page, "Runs")
    expect(page.get_by_role("searchbox")).to_have_value("sandbox=false")
    follow(page, page.get_by_role("link", name="Show all").click)
    follow(page, page.get_by_role("link", name="Agent").click)
    page.reload()
    expect(page.locator(ROWS)).to_have_count(4)
    expect(page.locator("[name=pick]:checked")).to_have_count(2)
    page.get_by_role("button", name="Clear the ticks").click()
    open_tab(page, "Comparison")
    expect(page.locator("#selected span").first).to_have_text("4 runs")


@pytest.mark.exhaustive
def test_ticks_outlast_paging(page, site, tmp_path):
    for number in range(102):
        shutil.copytree(site.runs.right.path, tmp_path / f"many/{number}")
    with page.serving(tmp_path / "many"):
        page.visit("/")
        page.locator("[name=pick]").first.check()
        follow(page, page.get_by_role("link", name="Next").click)
        page.get_by_label("Tick every run on this page").check()
        follow(page, page.get_by_role("link", name="Previous").click)
        expect(page.locator("[name=pick]:checked")).to_have_count(1)
        expect(page.locator("#compare-ticked")).to_have_text("Compare 3 runs")


def test_filters_carry_between_tabs_and_a_run_says_why_it_has_no_score(page, site):
    page.visit("/")
    reasons = page.locator(".no-score")
    expect(reasons.filter(has_text="a dry run starts no agent")).to_have_count(1)
    expect(reasons.filter(has_text="it was killed")).to_have_count(1)
    follow(page, page.locator("#states a", has_text="Finished").click)
    page.get_by_role("searchbox").fill("problem=boxoban agent=score")
    open_tab(page, "Comparison")
    expect(page.locator("#selected")).to_contain_text(re.compile(r"2 of 7 runs.*agent=score.*finished", re.DOTALL))
    follow(page, lambda: page.select_option("[name=aggregate]", "iqm"))
    expect(page.locator(".tabs").get_by_role("link", name="Graphs")).to_have_attribute("href", re.compile("=iqm"))
    open_tab(page, "Runs")
    expect(page.locator(ROWS)).to_have_count(2)
    expect(page.locator("#states [aria-current]")).to_contain_text("Finished")


@pytest.mark.parametrize(
    ("search", "count"),
    [
        *(("problem=boxoban", 6), ("problem=maze", 0), ("problem=maze,boxoban", 6), ("agent=talker", 1)),
        *(("agent=scripted", 3), ("protocol=policy_search", 4), ("task=file", 6), ("problem.tasks=[file]", 6)),
        *(("state=crashed", 1), ("max_moves=12", 4), ("+controller.max_moves=1.2e1", 4), ("max_moves=1", 0)),
    ],
)
def test_a_search_takes_settings_as_the_command_line_does(client, search, count):
    assert client.get("/", params={"q": search}).text.count('name="pick"') == count


@pytest.mark.exhaustive
def test_episodes_and_audit_stay_true_through_a_whole_run(page, site):
    folder = site.lab.folder / "watched"
    folder.mkdir()
    submit = [f"{writes('solution.py', controller(f'return {action}'))}{SUBMIT}" for action in (0, 3)]
    gates = [f"until [ -e go{number} ]; do sleep 0.1; done" for number in range(2)]
    calls = [gates[0], submit[0], gates[1], submit[1], "cat ../events.jsonl", EXIT]
    script = site.lab.write("watched.sh", "\n# %%\n".join(calls))
    arguments = ["run", f"agent.script={script}", f"output_root={folder}", "controller.n_videos=0", *site.small]
    with page.serving(folder), site.lab.start(*arguments) as process:
        try:
            wait_until(lambda: any(folder.glob("dev/latest/*/workspace/solution.py")), 180)
            watched = Outcome((folder / "dev/latest").resolve())
            page.visit(f"/run/episodes?run=dev/{watched.path.name}")
            expect(page.locator("main")).to_contain_text("No episodes yet")
            with page.context.expect_page() as opened:
                page.evaluate("void open(location.href.replace('episodes', 'audit'))")
            audit = opened.value
            expect(audit.locator("#verdict")).to_contain_text("No finding so far")

            (watched.workspace / "go0").touch()
            expect(page.locator("[name=score]")).to_have_value("submissions/0")
            page.settle()
            page.keyboard.press("ArrowRight")
            expect(page.locator("[data-shows=action]")).to_have_text("up")
            (watched.workspace / "go1").touch()
            expect(audit.locator("#heading .state")).to_have_text("Finished")
            expect(audit.locator(".finding")).to_contain_text("sandbox")
            expect(audit.locator("#verdict")).not_to_contain_text("so far")

            expect(page.locator("#heading .state")).to_have_text("Finished")
            expect(page.locator("[name=score] option")).to_have_text(["Final", "Submission 1", "Submission 0"])
            expect(page.locator("[name=score]")).to_have_value("submissions/0")
            expect(page.locator("#episode-count")).to_have_text("2 episodes")
            expect(page.locator("#position")).to_have_text("1 / 12")
            follow(page, page.get_by_role("link", name="Go to the newest score: Final").click)
            expect(page.locator("#episode-count")).to_have_text("4 episodes")
            page.keyboard.press("ArrowRight")
            expect(page.locator("[data-shows=action]")).to_have_text("right")
            audit.close()
        finally:
            process.kill()


def test_side_by_side_can_be_left_and_says_when_no_start_is_shared(page, site):
    runs = site.runs
    page.visit(site.address("/run/episodes", runs.short, vs=f"corridors/{runs.right.path.name}", show="differences"))
    expect(page.locator("#shared")).to_contain_text("played 6 of these 6 episodes")
    expect(page.locator("#episode-count")).to_have_text("4 of 6 episodes")
    follow(page, lambda: page.select_option("[name=vs]", f"talk/{runs.scripted.path.name}"))
    expect(page.locator("#shared")).to_contain_text("share no start")
    expect(page.locator("main")).not_to_contain_text("No difference")
    follow(page, lambda: page.select_option("[name=vs]", ""))
    expect(page.locator("#episode-list a")).to_have_count(6)


@pytest.mark.exhaustive
def test_a_run_whose_starts_repeat_does_not_differ_from_its_copy(page, site, lab):
    pytest.importorskip("gymnasium")
    lake = ["problem=gymnasium", "problem.id=FrozenLake-v1", "problem.solved_return=1", "+problem.kwargs.desc=[SG,HH]"]
    source = lab.write("lake/solution.py", controller("return 2"))
    played = Outcome(score_controller(source, lab.settings(*lake, "controller.n_episodes=16"))["run"])
    assert len({str(row["start"]) for row in played.rows()}) == 1
    assert set(played.outcomes()) == {"solved", "unsolved"}
    shutil.copytree(played.path, played.path.with_name("copy"))
    with page.serving(played.path.parent):
        page.visit(f"/run/episodes?run={played.path.name}&vs=copy&show=differences")
        expect(page.locator(".empty h2")).to_have_text("No difference on 16 shared starts")


def test_the_players_keys_work_after_a_click_and_leave_the_keyboard_its_controls(page, site):
    page.visit(site.address("/run/episodes", site.runs.right, episode=4))
    position = page.locator("#position")
    page.locator("#forward").click()
    expect(page.locator("[data-shows=action]")).to_have_text("right")
    expect(page.locator("[data-shows=action]")).to_have_attribute("title", "right (3)")
    expect(page.locator(".plan span")).to_have_text(["right", "right"])
    for control in ("#back", "#as-text summary", "#speed", ".field:has(#show) span"):
        page.locator(control).click()
        if control == "#speed":
            page.keyboard.press("Enter")
        page.keyboard.press("Home")
        page.keyboard.press("ArrowRight")
        expect(position).to_have_text("1 / 5")
        page.locator(control).focus()
        page.keyboard.press(" ")
        expect(position).to_have_text("5 / 5")
    page.locator("#first").focus()
    page.keyboard.press("Tab")
    page.keyboard.press(" ")
    expect(position).to_have_text("4 / 5")


def test_a_failed_request_leaves_a_way_to_try_again(page, site):
    page.route(re.compile("/part/(verify|receipt)"), lambda route: route.abort())
    page.visit(site.address("/run/overview", site.runs.right))
    page.get_by_role("button", name="Replay and verify").click()
    expect(page.locator("#verification")).to_contain_text("The viewer did not answer")
    page.unroute_all()
    page.get_by_role("button", name="Replay and verify").click()
    expect(page.locator("#verification")).to_have_text(re.compile(r"^\s*Verified"))
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#trust")).to_contain_text("Signed")
    expect(page.locator(".failure")).to_have_count(0)
    page.troubles[:] = [trouble for trouble in page.troubles if "ERR_FAILED" not in trouble]


@needs("claude")
def test_a_real_agent_programs_transcript_has_its_words_tokens_and_cost(page, site, lab, monkeypatch):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    board = "######\n# @$.#\n#  * #\n######"
    said = Say(f"The **board** is:\n{board}\nIt has 2*3*4 cells.", ["echo looked"])
    outcome, _ = run(lab, "claude", [said, *solving()], *PRICE, site.small[0])
    spent, used = outcome.task_record["spent"], outcome.events("usage")
    assert 0 < used[0]["cost_usd"] < spent["cost_usd"]
    with page.serving(outcome.path.parent):
        page.visit(f"/run/conversation?run={outcome.path.name}")
        assert page.locator(".said pre").first.inner_text().rstrip() == board
        expect(page.locator(".said").first.locator("p")).to_have_text(["The board is:", "It has 2*3*4 cells."])
        page.locator(".call summary").first.click()
        expect(page.locator(".call .output").first).to_contain_text("looked")
        # Requests with nothing between them share a line, and the program's output may lag behind the next request.
        sums = zip(accumulate(one["tokens"] for one in used), accumulate(one["cost_usd"] for one in used), strict=True)
        lines = [f"{compact(tokens)} tokens, {money(cost)}" for tokens, cost in sums]
        assert page.locator(".aside").first.inner_text().strip() in lines[:2]
        expect(page.locator("#used")).to_contain_text(f"{compact(spent['tokens'])} tokens, {money(spent['cost_usd'])}")
