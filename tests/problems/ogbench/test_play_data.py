import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError
from playfield.problems.ogbench import OGBench
from playfield.problems.ogbench.problem import OGBenchSettings
from playfield.problems.ogbench.tasks import SEEDS, TASKS, read_state

needs_extra = pytest.mark.skipif(not find_spec("ogbench"), reason="needs the extra: pip install '.[ogbench]'")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def resolved(*tasks, **settings):
    return OGBench.resolve(OGBenchSettings(name="ogbench", tasks=list(tasks), **settings))


def play_data(task="cube_double", **settings):
    return OGBench(resolved(task, **settings), task).play_data()


def arrays(episodes=3, rows=4, size=37):
    count = episodes * rows
    return {
        "observations": np.arange(count * size, dtype=np.float32).reshape(count, size),
        "actions": np.linspace(-1, 1, count * 5, dtype=np.float32).reshape(count, 5),
        "terminals": np.arange(count) % rows == rows - 1,
    }


def packed(content, save=np.savez_compressed):
    file = io.BytesIO()
    save(file, **content)
    return file.getvalue()


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else packed(content))
    return str(path)


def same(left, right):
    return list(left) == list(right) and all(
        np.array_equal(left[name], right[name]) and left[name].dtype == right[name].dtype for name in left
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("change", [np.copy, np.asfortranarray, np.float64, lambda array: array.astype(">f4")])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, save, change):
    content = {name: change(array) for name, array in arrays().items()} | {"notes": np.array([{"never": "read"}])}
    assert same(play_data(data=written(tmp_path / "play.npz", packed(content, save))), arrays())


def test_a_folder_serves_several_tasks_and_the_size_is_a_prefix(tmp_path):
    written(tmp_path / "cube-double-play-v0.npz", arrays())
    with pytest.raises(InputError, match=r"there is no file .*scene-play-v0\.npz"):
        resolved("cube_double", "scene", data=str(tmp_path))
    written(tmp_path / "scene-play-v0.npz", arrays(size=40))
    settings = resolved("cube_double", "scene", data=str(tmp_path), play_episodes=2)
    assert same(OGBench(settings, "scene").play_data(), {name: rows[:8] for name, rows in arrays(size=40).items()})
    with pytest.raises(InputError, match="has 3 episodes"):
        play_data(data=str(tmp_path), play_episodes=4)


@pytest.mark.parametrize("tasks", [["cube_double"], ["cube_double", "scene"]])
def test_a_run_that_began_by_collecting_goes_on_so_after_a_fetch(cache, tasks):
    begun = resolved(*tasks)
    fetched = cache / "playfield/data/ogbench_cube_double"
    fetched.mkdir(parents=True)
    written(fetched / "cube-double-play-v0.npz", arrays())
    resumed = OGBench.resolve(begun)
    assert (resumed.play_source, resumed.data) == ("collected", None)
    assert same(OGBench(resolved(*tasks), "cube_double").play_data(), arrays())


def test_a_run_with_some_tasks_fetched_never_collects_for_the_others(cache):
    def fetch(task, content):
        (folder := cache / f"playfield/data/ogbench_{task}").mkdir(parents=True)
        written(folder / f"{task.replace('_', '-')}-play-v0.npz", content)

    fetch("cube_double", arrays())
    begun = resolved("cube_double", "scene")
    with pytest.raises(InputError, match="playfield data fetch ogbench_scene"):
        OGBench(begun, "scene").play_data()
    fetch("scene", arrays(size=40))
    assert same(OGBench(OGBench.resolve(begun), "scene").play_data(), arrays(size=40))


def claiming(rows):
    """A small file whose header promises many rows."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive, archive.open("observations.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (rows, 37)})
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "not a whole .npz file"),
        (packed(arrays())[:-30], "not a whole .npz file"),
        (claiming(10**6), "observations is cut short"),
        (claiming(10**12), "Give from 1 to 20,000,000"),
        ({"observations": arrays()["observations"]}, "no array 'actions'"),
        (arrays(size=46), r"shape \(12, 46\), and cube_double needs \(rows, 37\)"),
        (arrays(episodes=0), "has 0 rows"),
        (arrays() | {"terminals": np.array(True)}, r"shape \(\)"),
        (arrays() | {"actions": np.zeros((11, 5))}, "12 observations, 11 actions"),
        (arrays() | {"actions": np.zeros((12, 5), object)}, "pickles are never loaded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_the_wrong_form_is_refused_before_the_run(tmp_path, content, said):
    with pytest.raises(InputError, match=said):
        resolved(data=written(tmp_path / "play.npz", content))


@pytest.mark.parametrize(
    ("name", "row", "value", "said"),
    [
        ("observations", 5, np.nan, "row 5: its observation is not finite"),
        ("observations", 5, 1e300, "row 5: its observation is not finite"),
        ("actions", 2, 1.5, "row 2: its action"),
        ("actions", 2, np.nan, "row 2: its action"),
        ("terminals", 1, 2, "row 1: its terminal"),
        ("terminals", 11, 0, "row 11: it is the last"),
        ("terminals", 2, 1, "row 3: it is an episode of one row"),
    ],
)
def test_a_bad_value_is_named_with_its_row(tmp_path, name, row, value, said):
    content = {key: array.astype(float) for key, array in arrays().items()}
    content[name][row] = value
    with pytest.raises(InputError, match=said):
        play_data(data=written(tmp_path / "play.npz", content))


@given(place=st.integers(0, len(packed(arrays())) - 1), bit=st.integers(0, 7))
def test_a_damaged_file_is_refused_or_read_unchanged(tmp_path, place, bit):
    content = bytearray(packed(arrays()))
    content[place] ^= 1 << bit
    try:
        play = play_data(data=written(tmp_path / "play.npz", bytes(content)))
    except InputError:
        return
    assert same(play, arrays())


@pytest.mark.slow
def test_a_fetched_data_set_is_checked_and_then_found(lab, cache):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fetch = ["data", "fetch", "ogbench_cube_double", "--url", f"http://127.0.0.1:{server.server_port}/play.npz"]
        server.content = packed(arrays())
        assert "has 3 episodes, and should have 1,000" in lab.cli(*fetch, status=1).stderr
        assert not list(cache.rglob("*.npz"))
        server.content = packed(arrays(episodes=1000))
        assert lab.json(*fetch)["cached"] is False
        server.shutdown()
    assert resolved().data == str(cache / "playfield/data/ogbench_cube_double")
    assert same(play_data(), arrays(episodes=1000))
    assert same(OGBench(resolved("scene", "cube_double"), "cube_double").play_data(), arrays(episodes=1000))


@needs_extra
@pytest.mark.slow
def test_collection_repeats_is_cached_and_uses_no_seed_of_a_start(cache, monkeypatch):
    from playfield.problems.ogbench import collection

    seeds, play = [], collection._play
    monkeypatch.setattr(collection, "EPISODE_ROWS", 150)
    monkeypatch.setattr(collection, "_play", lambda *arguments: seeds.append(arguments[-1]) or play(*arguments))
    np.random.seed(5)
    first = play_data(play_episodes=1)
    assert np.random.random() == np.random.RandomState(5).random()
    both = play_data(play_episodes=2)
    assert len(seeds) == len(set(seeds)) == 2
    assert min(seeds) >= SEEDS
    assert same(first, {name: rows[:150] for name, rows in both.items()})
    assert np.flatnonzero(both["terminals"]).tolist() == [149, 299]
    assert (
        max(cube.position[2] for row in first["observations"] for cube in read_state(TASKS["cube_double"], row).cubes)
        > 0.1
    )
    next(cache.rglob("00001.npz")).write_bytes(b"damaged")
    assert same(play_data(play_episodes=2), both)
    assert seeds[2:] == seeds[1:2]


@needs_extra
@pytest.mark.exhaustive
def test_play_that_is_collected_on_several_cores_is_that_of_one(cache, monkeypatch):
    from harness.engine import processes

    collected = []
    for cores in (2, 1):
        monkeypatch.setattr(processes, "core_count", lambda cores=cores: cores)
        collected.append(play_data("cube_single", play_episodes=4))
        for path in cache.rglob("*.npz"):
            path.unlink()
    assert same(*collected)


@needs_extra
@pytest.mark.exhaustive
@pytest.mark.parametrize("task", TASKS)
def test_a_collected_episode_moves_the_objects_and_suits_the_packages_loader(cache, task):
    play = play_data(task, play_episodes=1)
    states = [read_state(TASKS[task], row) for row in play["observations"].tolist()]
    arrangements = {str([np.round([cube.position for cube in state.cubes], 1), state.buttons]) for state in states}
    assert len(arrangements) > 4

    from ogbench import load_dataset

    loaded = load_dataset(next(cache.rglob("00000.npz")))
    assert np.array_equal(loaded["next_observations"], play["observations"][1:])
    assert len(loaded["actions"]) == 1000
