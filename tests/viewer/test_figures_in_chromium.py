"""Graphs and Comparison, as a person uses them on a study of 40 runs and 15 entries."""

import re
from random import Random

import pytest

from studio import Studio
from support import SUBMIT, Lab, controller, writes

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
NAMES = ".wide [data-trace]:has(text)"
COLOURS = """figure => Object.fromEntries([...figure.querySelectorAll(".wide [data-trace] use")]
    .filter(marker => marker.style.fill.startsWith("rgb") && marker.style.stroke.includes("--card"))
    .map(marker => [marker.closest("[data-trace]").dataset.trace, marker.style.fill]))"""


def first(solved, of=20):
    return [1] * solved + [0] * (of - solved)


@pytest.fixture(scope="module")
def study(site, tmp_path_factory, markup):
    lab = Lab(tmp_path_factory.mktemp("study"))
    model = lab.run(writes("solution.py", controller("return 0")) + SUBMIT, "controller.max_moves=2")
    studio, rng = Studio(lab.folder / "study", model.path), Random(0)
    for seed in range(3):
        for agent in ("up", "down", "left", "right"):
            studio.add(agent, first(0), task="hard", seed=seed)
        for count, (experiment, turns) in enumerate([("search", 10), ("greedy", 20)]):
            facts = {"experiment": experiment, "config": {"limits.max_turns_per_task": turns}}
            studio.add("scripted", first(20 - 5 * count), seed=seed, **facts)
        for count, agent in enumerate(("small", "large")):
            spent = {"seconds": 100.0 + seed, "tokens": 10 ** (seed + 1), "cost_usd": 0.1 + 5 * count}
            studio.add(agent, first(8 + 6 * count + seed), seed=seed, spent=spent)
        for count, agent in enumerate(("dqn", "gps", "sft")):
            curves = {"valid/solve_rate": [step / 80 + rng.random() / 4 for step in range(60)]}
            curves |= {f"{agent}/{name}": range(60) for name in ("loss", "tokens", *"abcde")}
            studio.train(agent, first(4 + count + seed), curves, seed=seed)
        for count, agent in enumerate(("brief", "briefer")):
            studio.add(agent, first(3 + count, 4), seed=seed)
    studio.add("given", first(2), command="score")
    studio.add("a", first(1), task="apart", config={"agent.name": markup})
    with site.serving(studio.folder) as origin:
        yield origin


@pytest.fixture
def page(page, study):
    page.origin = study
    return page


def follow(page, act):
    with page.expect_navigation():
        act()
    page.settle()


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_bytes()


def names(page):
    return [name.get_attribute("data-trace") for name in page.locator(NAMES).all()]


@pytest.mark.exhaustive
def test_scores_have_a_row_and_a_colour_each_and_can_be_saved(page, markup):
    page.visit("/graphs")
    assert len(names(page)) == 15, "an entry has a row only where it played"
    assert " ".join(markup.split()) in names(page)
    assert page.locator(".drawn :is(script, img, style, a)").count() == 0
    colours = page.locator(".drawn").evaluate(COLOURS)
    assert len(set(colours.values())) == 15
    zero = page.locator(".wide [data-trace=up] use").last.bounding_box()
    assert min(zero["width"], zero["height"]) > 6

    page.locator(f"{NAMES}[data-trace=search] text").hover()
    expect(page.locator(f"{NAMES}:not(.dimmed) title")).to_have_text(re.compile(r"search: 100.0% \[.*3 runs"))
    follow(page, lambda: page.select_option("[name=task]", "boxoban/hard"))
    assert page.locator(".drawn").evaluate(COLOURS) == {name: colours[name] for name in names(page)}
    assert saved(page, page.get_by_role("link", name="PDF")).startswith(b"%PDF")
    content = saved(page, page.get_by_role("link", name="SVG"))
    assert (b">left<" in content, b">search<" in content) == (True, False)


def test_against_cost_every_entry_is_drawn_or_named(page):
    page.visit("/graphs?figure=cost")
    expect(page.locator("[name=against] :checked")).to_have_text(re.compile("Time|Seconds"))
    assert len(names(page)) == 14
    expect(page.locator("figcaption")).to_contain_text("a given controller's cost is unknown: score.")
    follow(page, lambda: page.select_option("select[name=against]", label="Cost (USD)"))
    assert names(page) == ["large", "small"]
    expect(page.locator("figcaption")).to_contain_text(re.compile(r"cost \(USD\) is unknown: .*search, greedy"))


def test_one_curve_is_chosen_and_smoothed_and_seeds_are_told_apart(page):
    def length():
        return page.locator(".wide [data-trace=dqn] > path").first.evaluate("line => line.getTotalLength()")

    page.visit("/graphs?figure=curves")
    assert (names(page), page.locator(".wide [data-trace] [style*='fill-opacity: 0.16']").count()) == (
        ["sft", "gps", "dqn"],
        3,
    )
    rough = length()
    follow(page, lambda: page.select_option("select[name=smooth]", label="Strong"))
    assert length() < 0.9 * rough
    follow(page, lambda: page.select_option("select[name=curve]", "sft/loss"))
    follow(page, lambda: page.select_option("select[name=each_run]", "1"))
    assert names(page) == [f"sft, seed {seed}" for seed in range(3)]
    assert len(set(page.locator(".drawn").evaluate(COLOURS).values())) == 3
    expect(page.locator("figcaption")).to_contain_text("no curve sft/loss was recorded: gps and dqn.")
    page.visit("/graphs?figure=curves&curve=sft/loss&task=boxoban/hard&q=dqn")
    assert names(page) == ["dqn"]


def test_a_tasks_loss_has_its_own_axis_and_can_be_saved(page):
    page.visit("/run/graphs?run=sft/010")
    expect(page.locator(".block-plot")).to_have_count(6)
    follow(page, lambda: page.select_option("[name=curve]", "sft/loss"))
    expect(page.locator(".block-plot .scatterlayer .trace")).to_have_count(1)
    assert b"sft/loss" in saved(page, page.get_by_role("button", name="SVG"))
    assert saved(page, page.get_by_role("button", name="PNG")).startswith(b"\x89PNG")


def test_the_comparison_leads_with_the_answer_in_the_users_names(page):
    page.visit("/comparison")
    expect(page.locator("#leaderboard .answer")).to_contain_text("search is first, with solve rate 100.0%")
    expect(page.locator("#leaderboard .entry-name > b").first).to_have_text("search")
    zeros = page.locator("[id^=leaderboard]", has_text="boxoban/hard")
    expect(zeros.locator(".answer")).to_contain_text("no entry solved an episode")
    expect(zeros.locator("td:first-child")).to_have_text(["\N{EN DASH}"] * 4)

    rows = page.locator("#by-task section", has_text="boxoban/generated").locator("tr")
    ranked, unranked = " ".join(rows.locator("td.num > b, th").all_inner_texts()).split("Not ranked")
    values = [float(value.rstrip("%")) for value in ranked.split()]
    assert (len(values), values, unranked.split()) == (8, sorted(values, reverse=True), ["100.0%", "75.0%"])
    assert b"\\toprule" in saved(page, page.get_by_role("link", name="LaTeX"))


def test_a_count_has_no_negative_interval_and_labels_are_words(page):
    page.visit("/comparison?metric=tokens&q=large")
    expect(page.locator("#leaderboard .value + .sub")).to_have_text(re.compile("^0 to "))
    follow(page, lambda: page.select_option("[name=metric]", label="Cost (USD)"))
    assert not re.search("usd|Cpu|Iqm", page.inner_text("main"))


def test_show_all_after_choosing_a_baseline_shows_all(page):
    page.visit("/comparison?q=generated&by=settings")
    follow(page, lambda: page.select_option("[name=baseline]", "greedy"))
    expect(page.locator("#pairs .entry-name").first).to_contain_text("search against greedy")
    follow(page, page.get_by_role("link", name="Show all").click)
    expect(page.locator("#by-task section")).to_have_count(3)
    page.visit("/comparison?baseline=gone")
    expect(page.locator("#no-baseline")).to_contain_text("No entry here is called gone")


def test_a_figure_is_legible_on_a_phone_in_the_dark(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.visit("/graphs?figure=profile")
    name = page.locator(".narrow [data-trace=search] text")
    assert name.bounding_box()["height"] >= 10
    assert name.evaluate("text => getComputedStyle(text).fill == getComputedStyle(document.body).color")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
