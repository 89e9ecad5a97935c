"""Real runs, the real server on them, and a Chromium page that fails its test on any error or outside request."""

import runpy
import shutil
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import pytest

from support import SUBMIT, Lab, Outcome, controller, generated_levels, level_text, store_record, writes

TALKER = Path(__file__).with_name("talker.py")
SMALL = ["controller.n_episodes=4", "controller.n_valid_episodes=2", "controller.max_moves=12", "controller.workers=1"]
PATIENCE = 180_000  # Milliseconds: on a busy machine, a new browser is slow to read Plotly.
ENTRY_POINTS = "[playfield.agents]\ntalker = talker:Talker\n[playfield.configs]\ntalker = talker_conf:CONF\n"


class Site:
    def __init__(self, lab):
        self.lab, self.folder = lab, lab.folder / "experiments"
        files = {
            "talker.py": TALKER.read_text(),
            "talker_conf/__init__.py": "from pathlib import Path\nCONF = Path(__file__).parent",
            "talker_conf/agent/talker.yaml": "name: talker\ngate: null",
        }
        self.variables = {"PYTHONPATH": lab.install("talker", ENTRY_POINTS, files)}
        self.small = [f"problem.data={lab.write('levels.txt', level_text(generated_levels(40)))}", *SMALL]

    @contextmanager
    def serving(self, folder):
        with self.lab.start("viz", folder, "--port", "0", **self.variables) as process:
            try:
                address = next(word for word in process.stdout.readline().split() if word.startswith("http"))
                origin, self.token = address.split("/?token=")
                yield origin
            finally:
                process.terminate()
                _, complaints = process.communicate(timeout=30)
        assert (process.returncode, complaints) == (0, "")

    def client(self, origin):
        return httpx.Client(
            base_url=origin, headers={"authorization": f"token {self.token}"}, trust_env=False, timeout=60
        )

    def address(self, path, run, /, **query):
        return f"{path}?{urlencode({'run': run.path.relative_to(self.folder), 'task': run.name, **query})}"


@pytest.fixture(scope="session")
def markup():
    return runpy.run_path(str(TALKER))["MARKUP"]


@pytest.fixture(scope="session")
def site(tmp_path_factory, own_user_folders):
    site = Site(Lab(tmp_path_factory.mktemp("viewer")))
    lab, small = site.lab, site.small
    talked = lab.json("run", "agent=talker", "experiment_name=talk", "controller.n_videos=1", *small, **site.variables)
    right = controller("return {'plan': [3, 3], 'notes': {'left': obs.info['steps_left']}}")
    site.runs = runs = SimpleNamespace(
        talker=Outcome(lab.folder / talked["run"]),
        scripted=lab.run(f"{writes('solution.py', right)}{SUBMIT}", *small, "experiment_name=talk"),
        dry=lab.run(None, *small, "dry_run=true", state="dry_run"),
        right=lab.score(lab.write("right/solution.py", right), "experiment_name=corridors"),
        short=lab.score(
            lab.write("short/solution.py", controller("return 3 if obs.episode < 2 else 2")),
            "experiment_name=corridors",
            "sandbox=false",
        ),
    )
    for name in ("crashed", "damaged"):
        shutil.copytree(runs.scripted.path, site.folder / "corridors" / name)
    (site.folder / "corridors/damaged/run.json").write_text("{")
    record = runs.scripted.record | {"state": "running", "ended": None}
    record["tasks"][runs.scripted.name] |= {"state": "running", "scores": {}}
    store_record(site.folder / "corridors/crashed", record)
    runs.crashed = Outcome(site.folder / "corridors/crashed")
    with site.serving(site.folder) as site.url:
        yield site


@pytest.fixture
def client(site):
    with site.client(site.url) as client:
        yield client


@pytest.fixture(scope="module")  # Playwright's event loop would get in the way of other tests' own.
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    api.expect.set_options(timeout=PATIENCE)
    with api.sync_playwright() as playwright:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        with playwright.chromium.launch(executable_path=program, args=quiet) as browser:
            yield browser


@pytest.fixture
def page(browser, site):
    """`page.visit(address)` waits until the page is whole. `page.origin` is the server that it may ask.

    `page.serving(folder)` gives it a server of its own, and closes the page before that stops.
    """
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(PATIENCE)
    page.origin, page.troubles = site.url, []
    assert page.request.get(f"{site.url}/static/icon.svg?token={site.token}").ok  # It sets the cookie.

    def requested(request):
        if not request.url.startswith((f"{page.origin}/", "data:", "blob:")) or request.url.endswith("/leak"):
            page.troubles.append(request.url)

    def settle():
        page.locator("html[data-ready]").wait_for()
        for unfinished in (".plot:not(:has(svg))", "[data-part] :text('Reading…')", "[data-part] :text('Checking…')"):
            page.locator(unfinished).first.wait_for(state="detached")
        assert page.evaluate("window.ran") is None

    def visit(address):
        assert page.goto(page.origin + address).status == 200
        settle()

    @contextmanager
    def serving(folder):
        with site.serving(folder) as page.origin:
            try:
                yield
            finally:
                page.context.close()  # A request that is still on its way would fail once the server has stopped.

    page.visit, page.settle, page.serving = visit, settle, serving
    page.on("request", requested)
    page.on("console", lambda message: message.type in ("error", "warning") and page.troubles.append(message.text))
    page.on("pageerror", lambda error: page.troubles.append(str(error)))
    yield page
    page.close()
    assert page.troubles == []
