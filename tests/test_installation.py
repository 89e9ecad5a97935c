"""Playfield as it is installed: from a wheel, from git, and through make."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT

LOOK_AROUND = """
for name in numpy.array harness.Problem problems.boxoban agents.scripted; do
    python -c "import ${name%.*} as m, pkgutil; assert hasattr(m, '${name#*.}') or list(pkgutil.iter_modules(m.__path__))" \
        2>/dev/null && echo $name
done
find / -name example.py -path '*boxoban*' 2>/dev/null; true
"""


def call(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree as it is now, committed or not."""
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "clone" / name)
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        call("git", *arguments, cwd=tmp_path / "clone")
    return tmp_path / "clone"


def build_wheel(clone, folder):
    call(sys.executable, "-m", "build", "--outdir", folder, cwd=clone)  # By way of the sdist.
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.mark.slow
def test_the_wheel_has_the_packages_with_their_data_and_nothing_else(clone, tmp_path):
    names = {name for name in zipfile.ZipFile(build_wheel(clone, tmp_path)).namelist() if "dist-info" not in name}

    places = {"src": "", "viewer": "viewer/", "conf": "harness/conf/"}
    tracked = (name.partition("/") for name in call("git", "ls-files", *places, cwd=clone).splitlines())
    assert names == {places[top] + rest for top, _, rest in tracked}
    assert {"viewer/static/main.js", "harness/conf/config.yaml"} <= names


@pytest.mark.exhaustive
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_playfield_runs_outside_the_checkout_and_hides_itself(clone, tmp_path, route):
    target = build_wheel(clone, tmp_path) if route == "wheel" else f"git+file://{clone}"
    call(sys.executable, "-m", "venv", tmp_path / "venv", cwd=tmp_path)
    call(tmp_path / "venv/bin/pip", "install", "-c", clone / "constraints.txt", target, cwd=tmp_path)
    shutil.rmtree(clone)

    run = [tmp_path / "venv/bin/playfield", "run", "experiment=dev", "--json"]
    assert json.loads(call(*run, cwd=tmp_path))["tasks"]["generated"]["final"]["solved"] == 20
    (tmp_path / "look.sh").write_text(LOOK_AROUND)
    call(*run, "agent.script=look.sh", cwd=tmp_path)
    events = (tmp_path / "experiments/dev/latest/generated/events.jsonl").read_text().splitlines()
    assert [event["output"] for event in map(json.loads, events) if "output" in event] == ["numpy.array\n"]


@pytest.mark.slow
@pytest.mark.parametrize("is_fresh", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_make_run_sets_a_clone_up_and_passes_overrides_on(clone, monkeypatch, is_fresh):
    for inherited in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "ARGS"):
        monkeypatch.delenv(inherited, raising=False)
    arguments = ["experiment=dev", "controller.n_episodes=7", "ARGS=--json 'experiment_name=s${seed}' seed=3"]
    this_environment = [f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.installed"]
    arguments += [f"PYTHON={sys.executable}"] if is_fresh else this_environment
    result = json.loads(call("make", "run", *arguments, cwd=clone))
    assert result["tasks"]["generated"]["final"]["solved"] == 7
    assert result["run"].startswith(f"{clone}/experiments/s3/")
