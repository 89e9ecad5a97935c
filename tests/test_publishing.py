"""Runs docs/publishing.md as a new user would: in an empty folder, with no key yet."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from manual import FENCED
from support import PLAYFIELD, ROOT

pytestmark = pytest.mark.slow
BLOCKS = [code for kind, code in FENCED.findall((ROOT / "docs/publishing.md").read_text()) if kind == "sh"]


def shell(script, folder):
    variables = {name: value for name, value in os.environ.items() if name != "PLAYFIELD_KEY"}
    variables |= {"PATH": f"{Path(PLAYFIELD).parent}:{os.environ['PATH']}", "XDG_CONFIG_HOME": str(folder / ".config")}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def walked(tmp_path_factory, own_user_folders):
    folder = tmp_path_factory.mktemp("paper")
    return folder, shell("".join(block for block in BLOCKS if "pdflatex" not in block), folder)


@pytest.mark.exhaustive
def test_the_study_ends_in_a_table_a_figure_and_a_site_that_verifies(walked):
    folder, printed = walked
    assert "scripted has solve rate 100.0%" in printed
    assert "\\toprule" in (folder / "tables.tex").read_text()
    assert (folder / "scores.pdf").read_bytes().startswith(b"%PDF")
    assert "scripted has solve rate 100.0%" in (folder / "site/index.html").read_text()
    assert len(list(folder.glob("site/scores/*/episode-*.html"))) == 6
    assert printed.count("all signed under this public key") == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no pdflatex on PATH")
def test_the_paper_compiles(walked):
    (block,) = (block for block in BLOCKS if "pdflatex" in block)
    assert "Overfull" not in shell(block, walked[0])
    assert (walked[0] / "paper.pdf").read_bytes().startswith(b"%PDF")
