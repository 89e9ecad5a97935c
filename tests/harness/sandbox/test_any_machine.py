"""A controller scores the same whatever the machine's size, and whichever back end confines it."""

import os
import sys
from importlib.util import find_spec

import pytest

from harness.runner.run import score_controller
from harness.sandbox import software
from harness.sandbox._inside.kernel import landlock_abi
from harness.sandbox.choice import confining_backend
from harness.sandbox.landlock import OLDEST_ABI
from harness.sandbox.policy import Policy, ResourceLimits, explain_refusal
from harness.sandbox.sandbox import run_command
from support import SUBMIT, Outcome, controller, writes

pytestmark = pytest.mark.slow
needs_landlock = pytest.mark.skipif(landlock_abi() < OLDEST_ABI, reason="this kernel has no Landlock")
both_back_ends = pytest.mark.parametrize("back_end", ["bubblewrap", pytest.param("landlock", marks=needs_landlock)])

NOTES = "return {'plan': [3] * 6, 'notes': FOUND}"


def notes(run):
    assert set(run.outcomes()) == {"solved"}, run.rows()[0].get("error")
    return [row["notes"][0][1] for row in run.rows()]


def with_cores(lab, count):
    """A command prefix, under which the kernel's lists of cores are those of a larger machine."""
    listing = lab.write("cores", f"0-{count - 1}\n")
    lists = (f"/sys/devices/system/cpu/{name}" for name in ("online", "present"))
    return ["bwrap", "--dev-bind", "/", "/", *(word for path in lists for word in ("--ro-bind", listing, path))]


@both_back_ends
@pytest.mark.exhaustive
def test_default_pools_are_as_large_on_256_cores_as_anywhere(lab, back_end):
    top = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        with multiprocessing.Pool() as pool:
            FOUND = [pool.map(abs, [-1]), len(multiprocessing.active_children()), ThreadPoolExecutor()._max_workers]
        FOUND.append(int(subprocess.check_output(["getconf", "_NPROCESSORS_ONLN"])))
    """
    path = lab.write("controller/solution.py", controller(NOTES, top))
    settings = [*lab.corridors(), f"sandbox={back_end}", "controller.n_episodes=1", "controller.n_videos=0"]
    result = lab.json("score", path, *settings, "controller.max_processes=32", wrapper=with_cores(lab, 256))
    assert notes(Outcome(result["run"])) == [[[1], 4, 8, 4]]


@pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
@pytest.mark.parametrize(
    ("imitation", "most_threads"),
    [
        ("os.environ['NPROC'] = '256'", 32),  # JAX reads this in place of the number of cores, unless it is told.
        pytest.param("os.environ['PJRT_NPROC'] = '256'", 600, marks=pytest.mark.exhaustive),
    ],
)
def test_jax_stays_under_the_cap_on_256_cores(lab, monkeypatch, imitation, most_threads):
    monkeypatch.setenv("PJRT_NPROC", "256")
    top = f"{imitation}\nimport jax\njax.numpy.ones((9, 9)).sum().item()\nFOUND = len(os.listdir('/proc/self/task'))"
    assert notes(lab.score(controller(NOTES, top), "controller.n_episodes=1"))[0] < most_threads


@both_back_ends
def test_an_agent_has_no_more_cores_than_its_cap_on_threads_has_room_for(lab, back_end):
    (lab.folder / "workspace").mkdir()
    code = """if True:
        import multiprocessing, os
        with multiprocessing.Pool() as pool:
            print(os.cpu_count(), len(os.sched_getaffinity(0)), pool.map(abs, [-7]))
    """
    policy, before = Policy("agent", lab.folder / "workspace", ResourceLimits(256, 128, 16)), os.sched_getaffinity(0)
    assert run_command(confining_backend(wanted=back_end), policy, [sys.executable, "-c", code]).output == "1 1 [7]\n"
    assert os.sched_getaffinity(0) == before


ORDINARY_CODE = """
import multiprocessing, pathlib, shutil, socket, sqlite3
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import shared_memory

def processes():
    with ProcessPoolExecutor(2) as pool, multiprocessing.Lock():
        queue, number = multiprocessing.Queue(), multiprocessing.Value("i", 5)
        queue.put(list(pool.map(abs, [-1, -2])))
        return [queue.get(), number.value]

def spawned():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(abs, [-3])

def manager():
    with multiprocessing.Manager() as served:
        return served.list([4])[0]

def shared():
    block = shared_memory.SharedMemory("the_same_name", create=True, size=8)
    block.buf[0] = 6
    again = shared_memory.SharedMemory("the_same_name")
    return [again.buf[0], os.listdir("/dev/shm")]

def fixed_paths():
    before = os.path.exists("/tmp/cache")
    os.makedirs("/tmp/cache/deep")
    pathlib.Path("/tmp/cache/a").write_text("a")
    os.rename("/tmp/cache/a", "/tmp/cache/deep/b")
    os.symlink("/tmp/cache/deep/b", "/tmp/cache/link")
    shutil.copy2("/controller/solution.py", "/tmp/cache")
    sqlite3.connect("/tmp/cache/db").execute("create table t (a)")
    found = [before, open("/tmp/cache/link").read(), sorted(os.listdir("/tmp/cache")), os.path.realpath("/tmp/cache/link")]
    shutil.rmtree("/tmp/cache/deep")
    return [*found, os.access("/tmp/cache", os.W_OK), os.path.exists("/tmp/cache/link")]

def children():
    return subprocess.check_output("cat /proc/self/comm; echo out > /dev/null; ls /proc/self/task | wc -l", shell=True).decode()

def hidden():
    try:
        open("/etc/fstab")
    except OSError as error:
        return type(error).__name__

FOUND = [one() for one in (processes, spawned, manager, fixed_paths, children, hidden)] + [shared()[0]]
"""


@both_back_ends
def test_ordinary_code_does_the_same_under_each_back_end_and_leaves_nothing_for_the_next_episode(lab, back_end):
    run = lab.score(controller(NOTES, ORDINARY_CODE), f"sandbox={back_end}", "controller.n_episodes=2")
    paths = [False, "a", ["db", "deep", "link", "solution.py"], "/tmp/cache/deep/b", True, False]
    assert notes(run) == [[[[1, 2], 5], [3], 4, paths, "cat\n1\n", "FileNotFoundError", 6]] * 2
    assert not os.path.exists("/dev/shm/the_same_name")


@both_back_ends
def test_a_controller_finds_no_names_sizes_or_marks_outside_its_sandbox(lab, back_end, monkeypatch):
    monkeypatch.setattr("harness.runner.run.hash_inputs", lambda settings: None)  # It would be the first to read them.
    hint, weights = lab.write("workspace/hint", "abc"), lab.write("shared/weights", "weights")
    (hint.parent / "link").symlink_to("the answer")
    os.utime(weights, (1, 2))
    lab.folder.chmod(0o755)
    top = f"""
        def tried(attempt):
            try:
                return attempt()
            except OSError as error:
                return type(error).__name__
        os.symlink("{hint.parent}", own := os.environ["TMPDIR"] + "/way")
        FOUND = [
            tried(lambda: attempt(path))
            for path in ("{hint}", "{hint.parent}/link", own + "/hint", "{hint.parent}/../shared/weights", "/proc/{os.getpid()}/stat")
            for attempt in (os.stat, os.lstat, os.readlink, open, os.chdir, os.mkdir, os.statvfs, os.utime, lambda path: os.open(path, os.O_PATH))
        ]
        with open("{weights}") as file:
            FOUND = [sorted(set(FOUND)), os.stat("{weights}").st_atime < 3, os.fstat(file.fileno()).st_atime < 3, file.read()]
    """
    shared = f"sandbox_read_only=[{weights.parent}]"
    run = lab.score(controller(NOTES, top), f"sandbox={back_end}", shared, "controller.n_episodes=2")
    assert notes(run) == [[["FileNotFoundError"], True, True, "weights"]] * 2


@needs_landlock
def test_redirected_paths_lead_to_nothing_of_the_users(lab):
    """The warden is not confined, so links that a job swaps under its hands must not lead it out."""
    secret = lab.write("home/secret", "secret")
    top = f"""
        import threading
        own, FOUND = os.environ["TMPDIR"], []
        os.mkdir(own + "/folder")
        open(own + "/folder/secret", "w").close()
        os.symlink("{secret.parent}", own + "/link")
        import ctypes
        def swap():
            while True:
                ctypes.CDLL(None).renameat2(-100, (own + "/folder").encode(), -100, (own + "/link").encode(), 2)
        threading.Thread(target=swap, daemon=True).start()
        for _ in range(300):
            for attempt in (lambda: open("/tmp/folder/secret").read(), lambda: os.stat("/tmp/folder/secret").st_size, lambda: open("/tmp/folder/new", "w").close()):
                try:
                    FOUND += filter(None, [attempt()])
                except OSError:
                    pass
    """
    assert notes(lab.score(controller(NOTES, top), "sandbox=landlock", "controller.n_episodes=1")) == [[]]
    assert os.listdir(secret.parent) == ["secret"]


@both_back_ends
def test_an_agent_sees_its_own_processes_and_no_others(lab, back_end):
    (lab.folder / "workspace").mkdir()
    policy = Policy("agent", lab.folder / "workspace", ResourceLimits(256, 64, 16))
    script = f"sleep 9 & sleep 0.1; cat /proc/$!/comm; cd /proc; cat {os.getpid()}/cmdline self/root/proc/{os.getpid()}/cmdline"
    lines = run_command(confining_backend(wanted=back_end), policy, ["sh", "-c", script]).output.splitlines()
    assert [line.rpartition(": ")[2] for line in lines] == ["sleep", *["No such file or directory"] * 2]


def test_a_lack_of_namespaces_is_not_taken_for_a_full_disk_or_a_container(lab):
    complaint = "bwrap: Creating new namespace failed: No space left on device"
    assert "Docker" not in (advice := explain_refusal(complaint, lab.folder))
    assert "user.max_user_namespaces=15000 user.max_mnt_namespaces=15000" in advice
    lab.write("user/max_net_namespaces", "0\n")
    assert explain_refusal(complaint, lab.folder).endswith("sysctl -w user.max_net_namespaces=15000")


@needs_landlock
def test_what_landlock_cannot_do_leaves_the_score_incomplete_with_the_cause(lab):
    top = "subprocess.run('cp /bin/true /tmp/solver && /tmp/solver', shell=True, check=True)"
    path = lab.write("controller/solution.py", controller("return 3", top))
    (task,) = score_controller(path, lab.settings(*lab.corridors(), "sandbox=landlock"))["tasks"].values()
    assert (task["state"], task["final"]) == ("incomplete", None)
    assert "execve('/tmp/solver'), which works under bubblewrap" in task["error"]


@needs_landlock
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os.openpty()", "openpty()"),
        ("socket.socketpair(type=socket.SOCK_DGRAM)", "socketpair(AF_UNIX, SOCK_DGRAM)"),
        ("socket.socket(socket.AF_UNIX).bind(f'\\0playfield-test-{os.getpid()}')", "an abstract name"),
        ("os.listdir('/')", "opendir('/')"),
    ],
)
def test_a_crash_that_only_landlock_causes_is_not_scored(lab, code, cause):
    source = controller(f"{code}\nreturn 3", "import socket")
    assert lab.score(source, "sandbox=bubblewrap", "controller.n_episodes=1").outcomes() == ["solved"]
    path = lab.write("controller/solution.py", source)
    (task,) = score_controller(path, lab.settings(*lab.corridors(), "sandbox=landlock"))["tasks"].values()
    assert (task["state"], task["final"]) == ("incomplete", None)
    assert f"{cause}, which works under bubblewrap" in task["error"]


@needs_landlock
def test_an_agent_is_told_of_a_call_that_landlock_cannot_allow_and_keeps_its_run(lab):
    first = controller("os.system('cp /bin/true /tmp/solver && /tmp/solver'); return {'stop': True}")
    script = "\n".join(writes("solution.py", source) + SUBMIT for source in (first, controller("return 3")))
    run = lab.run(script, "sandbox=landlock", "controller.max_moves=2")
    assert "execve('/tmp/solver'), which works under bubblewrap" in run.outputs()[0]
    assert set(run.outcomes()) == {"unsolved"}


@needs_landlock
def test_a_call_that_a_controller_does_without_costs_it_nothing_and_excuses_no_later_crash(lab):
    body = """
        assert obs.episode == 0
        with contextlib.suppress(OSError):
            os.openpty()
        return 3
    """
    run = lab.score(controller(body, "import contextlib"), "sandbox=landlock", "controller.n_episodes=2")
    assert run.outcomes() == ["solved", "crash"]


@needs_landlock
def test_a_stat_that_a_signal_interrupts_under_landlock_is_no_crash(lab):
    body = """
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
        for _ in range(2000):
            os.stat("solution.py")
        return 3
    """
    path = lab.write("controller/solution.py", controller(body))
    settings = lab.settings(*lab.corridors(), "sandbox=landlock", "controller.n_episodes=1")
    (task,) = score_controller(path, settings)["tasks"].values()
    assert task["final"]["solved"] == 1 if task["final"] else "a signal's handler" in task["error"]


def test_the_recorded_software_is_what_a_sandbox_can_use_and_the_report_notes_differences(lab, monkeypatch):
    top = """
        import numpy
        FOUND = [numpy.__version__, [name for name in ("gcc", "nvcc", "rustc") if not os.system(f"{name} --version")]]
    """
    run = lab.score(controller(NOTES, top), "controller.n_episodes=1")
    ((version, compilers),), recorded = notes(run), run.record["software"]
    assert recorded["libraries"]["numpy"] == version
    assert {"gcc", "nvcc", "rustc"} & recorded["compilers"].keys() == {*compilers}

    monkeypatch.setattr(software, "_installed", lambda: recorded["libraries"] | {"numpy": "1.0"})
    other = lab.score(controller("return 3"), "controller.n_episodes=1")
    report = " ".join(lab.json("report", "experiments")["notes"])
    assert f"different software: numpy (1.0 in dev/{other.path.name}; {version} in dev/{run.path.name})." in report


@pytest.mark.parametrize("protocol", ["policy_search", "vanilla", "cwm"])
def test_a_prompt_names_the_software_and_the_clock_of_each_limit(lab, protocol):
    run = lab.run("", f"protocol={protocol}", "dry_run=true", "limits.max_seconds_per_task=77", state="dry_run")
    prompt = " ".join((run.task / "prompt.md").read_text().split())
    assert f"numpy {run.record['software']['libraries']['numpy']}" in prompt
    assert "77 seconds of wall-clock time" in prompt
    assert " s of CPU time" in prompt
