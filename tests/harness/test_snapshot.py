import os

import pytest

from harness import Refusal
from harness.store.snapshot import Selection
from harness.store.untrusted import UntrustedFolder
from support import controller

TOP = """
from pathlib import Path
from library import helper
HERE = Path(__file__).parent
print(f"{1.5:.1f}s", f"{HERE}")
UNRELATED = {"private": 1}["private"], os.listdir(HERE / "model")
parts = [open("data/weights.json").read(), (HERE / "table.txt").read_text(), open(f"part_{1}.bin").read()]
"""


@pytest.fixture
def folder(lab):
    files = {
        "solution.py": controller("return helper.value() + sum(map(int, parts))", TOP),
        "library/helper.py": "def value():\n    from .deep import ZERO\n    return ZERO",
        "library/deep.py": "ZERO = 0",
        **dict.fromkeys(["data/weights.json", "table.txt", "part_1.bin", "model/a/b"], "1"),
        **dict.fromkeys(["private/table.txt", "data/other.json"], ""),
        **dict.fromkeys(
            ["notes.md", "scratch.py", ".credentials", ".env", ".git/config", "venv/pyvenv.cfg", "__pycache__/a.pyc"],
            "",
        ),
    }
    for name, text in files.items():
        lab.write(f"work/{name}", text)
    return lab.folder / "work"


NEEDED = {"solution.py", "library/helper.py", "library/deep.py", "data/weights.json", "table.txt", "part_1.bin"}
NEEDED |= {"model/a/b"}
ORDINARY = NEEDED | {"notes.md", "scratch.py", "private/table.txt", "data/other.json"}


@pytest.mark.parametrize(("given", "expected"), [("solution.py", NEEDED), (".", ORDINARY)])
def test_a_file_brings_what_it_needs_and_a_folder_brings_all_that_is_ordinary(lab, folder, given, expected):
    run = lab.score(folder / given)
    stored = run.task / "final/controller"
    assert {str(path.relative_to(stored)) for path in stored.rglob("*") if path.is_file()} == expected
    assert run.summary()["solved"] == 6


def test_a_file_of_another_name_is_scored_and_not_its_neighbour(lab):
    lab.write("solution.py", controller("return 0"))
    assert lab.score(lab.write("second try.py", controller("return 3"))).summary()["solved"] == 6


def test_a_file_of_another_name_that_imports_solution_is_refused(lab):
    lab.write("solution.py", controller("return 3"))
    lab.write("v2.py", "from solution import get_controller")
    with pytest.raises(Refusal, match="Rename"):
        Selection(lab.folder, 8, only="v2.py")


def test_a_needed_file_in_a_hidden_folder_is_refused(lab):
    lab.write(".weights/a.txt", "")
    lab.write("solution.py", "open('.weights/a.txt')")
    with pytest.raises(Refusal, match="a hidden folder"):
        Selection(lab.folder, 8)


def test_source_saved_with_a_bom_and_crlf_runs(lab):
    path = lab.folder / "solution.py"
    path.write_text(controller("return 3"), encoding="utf-8-sig", newline="\r\n")
    assert lab.score(path).summary()["solved"] == 6


def test_a_folder_that_holds_the_levels_and_the_runs_does_not_hand_them_over(lab):
    lab.write("solution.py", controller("return 3"))
    lab.score(lab.folder)
    assert os.listdir(lab.score(lab.folder).task / "final/controller") == ["solution.py"]


def make_special(path, kind, secret):
    path.unlink(missing_ok=True)
    if kind == "a link":
        path.symlink_to(secret)
    elif kind == "a FIFO":
        os.mkfifo(path)
    else:
        with path.open("wb") as sparse:
            sparse.truncate(1 << 40)


@pytest.mark.parametrize("kind", ["a link", "a FIFO", "limit of 8 MB"])
@pytest.mark.parametrize("name", ["solution.py", "library/deep.py", "table.txt"])
def test_a_needed_file_that_is_not_ordinary_is_refused(lab, folder, name, kind):
    make_special(folder / name, kind, lab.write("secret", "canary"))
    with pytest.raises(Refusal, match=kind):
        Selection(folder, 8)


@pytest.mark.parametrize("kind", ["a link", "a FIFO", "limit of 8 MB"])
def test_any_other_such_file_is_left_out_and_named(lab, folder, kind):
    make_special(folder / "notes.md", kind, lab.write("secret", "canary"))
    snapshot = Selection(folder, 8).freeze(lab.folder / "frozen")
    assert kind in snapshot.left_out["notes.md"]
    assert not os.path.lexists(lab.folder / "frozen/notes.md")


@pytest.mark.parametrize("swapped", ["data", "data/weights.json"])
def test_a_link_that_appears_after_the_listing_is_not_followed(lab, folder, swapped):
    secret = lab.write("outside/data/weights.json", "canary")
    selection = Selection(folder, 8)
    (folder / swapped).rename(lab.folder / "moved")
    (folder / swapped).symlink_to(secret.parents[1] / swapped)
    with pytest.raises(Refusal, match="cannot be read"):
        selection.freeze(lab.folder / "frozen")
    assert not (lab.folder / "frozen").exists()


def test_odd_names_and_endless_nesting_are_left_out(lab):
    lab.write("/".join("d" * 40) + "/file", "")
    lab.write("line\nbreak", "")
    (lab.folder / os.fsdecode(b"\xff")).touch()
    assert [entry.objection is not None for entry in UntrustedFolder(lab.folder).entries().values()] == [True] * 3


@pytest.mark.parametrize("source", ["(" * 100_000, "x = " + "-" * 500_000 + "1", "\0", "from .... import a"])
def test_source_that_cannot_be_parsed_is_frozen_all_the_same(lab, source):
    lab.write("work/solution.py", source)
    assert list(Selection(lab.folder / "work", 8).freeze(lab.folder / "frozen").hashes) == ["solution.py"]
