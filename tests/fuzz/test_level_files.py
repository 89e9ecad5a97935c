"""A level file gives levels that can be played and stored, or one line that names it."""

import gzip
import json

import pytest

from fuzzing import damaged_bytes, fuzz
from harness import Episode, InputError, plugins

BOARD = "ooooooooooooAAoBoooooBoooooooooooooo"
GOOD = {
    "boxoban": [
        "; 0\n######\n#@$ .#\n# $. #\n######\n\n; 1\n#####\n#+$ #\n# * #\n#####\n",
        "Title: one\nComment:\nwords\nComment-End:\n--####\n###--#\n#@$-.#\n######\nAuthor: nobody\n",
        "5#|#@$.#|2(#3-#|)5#\n",
    ],
    "maze": [
        "#####\n#S..#\n#.#.#\n#..G#\n#####\n\n....\n.##.\n",
        "1,1,1,1\n1,0,0,1\n1,1,1,1\n",
        "[[1. 0. 0.]\n [1. 1. 0.]]",
    ],
    "rush_hour": [
        f"2 {BOARD} 14\n",
        f"# boards\nmoves,board\n2,{BOARD.replace('o', '.')}\n",
        "\n".join(BOARD[at : at + 6] for at in range(0, 36, 6)),
    ],
}


@pytest.mark.parametrize("name", GOOD)
def test_a_damaged_level_file_is_read_or_refused(lab, name):
    problem_class = plugins.load("problem", name)
    problem, path, ends = problem_class(problem_class.settings_class(name=name), "file"), lab.folder / "levels", set()

    def make(rng):
        text = rng.choice(GOOD[name if rng.random() < 0.9 else rng.choice([*GOOD])])
        content = text.encode(rng.choice(["utf-8"] * 9 + ["utf-16"]))
        return damaged_bytes(rng, gzip.compress(content, mtime=0) if rng.random() < 0.05 else content)

    def check(content):
        path.write_bytes(content)
        try:
            starts = [start for start, _ in problem.read_starts(path)]
        except InputError as error:
            ends.add("refused")
            said = str(error)
        else:
            said = str(path)
            for start in starts:
                ends.add("read")
                stored = json.loads(json.dumps(start))
                assert (problem.identity(stored), problem.family(stored)) == (
                    problem.identity(start),
                    problem.family(start),
                )
                episode = Episode(problem, stored, 0, 10, 0)
                episode.step(episode.observe()["available_actions"][0])
                json.dumps(episode.record(None))
        assert said.startswith(str(path))
        assert "\n" not in said

    for text in GOOD[name]:
        check(text.encode())
    assert ends == {"read"}
    fuzz(400, make, check)
    assert "refused" in ends
