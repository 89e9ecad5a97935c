"""An exported site, opened from a disk with no network, and from a folder of a web host."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.cli.main import _dispatch

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host") / "results"
    everything = ["--transcripts", "--controllers", "--key-is-public"]
    assert _dispatch(["export", str(site.folder), "--to", str(folder), *everything]) == 0
    return folder


@pytest.fixture(params=["disk", pytest.param("host", marks=pytest.mark.exhaustive)])
def page(page, exported, request):
    if request.param == "disk":
        page.context.set_offline(True)
        page.origin = exported.as_uri()
        yield page
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=exported.parent)) as host:
        threading.Thread(target=host.serve_forever).start()
        page.origin = f"http://127.0.0.1:{host.server_port}/{exported.name}"
        yield page
        page.close()
        host.shutdown()


def follow(page, link):
    with page.expect_navigation():
        link.click()
    page.settle()


def open_tab(page, name):
    follow(page, page.locator(".tabs").get_by_role("link", name=name))


def test_a_site_leads_from_its_leaderboard_to_a_replay_and_keeps_markup_as_text(page):
    page.visit("/index.html")
    expect(page.locator("#unsigned")).to_be_visible()
    expect(page.locator("#pairs")).to_contain_text("against")
    assert page.locator("#theme use").evaluate("icon => icon.getBBox().width") > 0
    open_tab(page, "Graphs")
    expect(page.locator(".wide [data-trace=talker] text").first).to_be_visible()
    follow(page, page.get_by_role("link", name="Learning curves"))
    open_tab(page, "Leaderboard")
    follow(page, page.locator(".leaders").get_by_role("link", name="talker").first)
    entry = page.locator(".entry-card:target")
    entry.get_by_text("Settings").click()
    expect(entry.locator("dd", has_text="policy_search")).to_be_visible()

    follow(page, entry.get_by_role("link", name="boxoban/file"))
    expect(page.locator("#caveat")).to_contain_text("<script>window.ran=1</script>")
    open_tab(page, "Conversation")
    page.keyboard.press("e")
    expect(page.locator(".call .output", has_text="the far end")).to_be_visible()
    open_tab(page, "Controller")
    expect(page.locator("details[open] pre")).to_contain_text("ACTION = 3")
    open_tab(page, "Audit")
    expect(page.locator("#checks")).to_contain_text("Boards")

    open_tab(page, "Episodes")
    expect(page.locator("#position")).to_have_text("0 / 12")
    page.keyboard.press("ArrowRight")
    expect(page.locator("[data-shows=action]")).to_have_text("right")
    expect(page.locator("#note")).to_contain_text("onerror='window.ran=1'")
    page.keyboard.press(" ")
    expect(page.locator("#position")).to_have_text("12 / 12")
    assert page.locator(".board img").evaluate("picture => picture.naturalWidth") > 0
    follow(page, page.locator("#episode-1"))
    expect(page.locator("#player")).to_contain_text("ValueError")
