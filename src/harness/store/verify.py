"""Checks a run folder. It is only ever read as data."""

import hmac
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from harness import extras, plugins
from harness.config import validate
from harness.engine import episode
from harness.errors import InputError
from harness.problem import Problem
from harness.results.rules import check_stored
from harness.settings import RunSettings, Split, step_limit
from harness.splits.key import KEY_VARIABLE, find_key
from harness.splits.sources import digest
from harness.splits.splitting import EpisodeLists, Splits, noise_seed
from harness.store import events, receipt, run_folder, summary
from harness.store.differences import differences, hash_failures
from harness.store.files import MALFORMED, Damaged, check_format, hash_file, hash_tree, read_json
from harness.store.formats import refuse_later_release, refuse_newer_files
from harness.store.record import check_record
from harness.store.replay import replay_difference
from harness.store.run_folder import is_seen_again
from harness.terminal import progress

_MOST_FAILURES_PER_SCORE = 5


@dataclass
class Verification:
    scores: int = 0
    episodes: int = 0
    """How many were replayed."""
    failures: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def skip(self, what: str) -> None:
        if what not in self.not_checked:
            self.not_checked.append(what)


def verify(path: Path, data: Path | None = None, trust: bool = False) -> Verification:
    """`data` replaces the run's `problem.data`, for a machine that keeps the levels elsewhere.

    `trust` lets the run's settings name a module or a file.
    """
    run_folder.require_run(path)
    result = Verification()
    try:
        run = read_json(path / run_folder.RUN_FILE, run_folder.FORMAT)
        refuse_newer_files(path)
        if run["state"] != "finished":
            result.failures.append(f"the run is not finished: its state is {run['state']!r}")
        result.failures += _record_failures(path, run)
        for task in run["config"]["problem"]["tasks"]:
            _TaskCheck(path, run, task, data, trust, result).check()
    except Damaged as error:
        result.failures.append(str(error))
    except MALFORMED as error:
        result.failures.append(f"{run_folder.RUN_FILE} is damaged ({error!r})")
    return result


def _record_failures(path: Path, run: dict[str, Any]) -> Iterator[str]:
    """The settings say which tasks are checked, so a score must not hide by being left out of them."""
    try:
        check_record(run)
    except Damaged as error:
        refuse_later_release(path, run)
        yield str(error)
    if not run["tasks"]:
        yield "run.json lists no task"
    if (key := find_key()) and key.fingerprint == run["key_fingerprint"] and not run_folder.is_setup_signed(run, key):
        yield "the signature of run.json is wrong: its settings or its command were changed"


class _TaskCheck:
    def __init__(
        self, root: Path, run: dict[str, Any], task: str, data: Path | None, trust: bool, result: Verification
    ) -> None:
        self._trust = trust
        self._root, self._run, self._task, self._result = root, run, task, result
        self._record = run["tasks"][task]
        self._settings = _stored_settings(root, run)
        self._key, self._other_key = find_key(), None
        if self._key is None or self._key.fingerprint != run["key_fingerprint"]:
            self._key, self._other_key = None, self._key
            result.skip(f"signatures and lists of starts: set {KEY_VARIABLE} to the key {run['key_fingerprint']}")
        self._problem = self._load_problem(data)
        self._splits = self._load_splits(data)
        self._lists: dict[Split, EpisodeLists] = {}

    def _make_problem(self, data: Path | str | None) -> Problem[Any]:
        config = self._run["config"]["problem"] | {"data": data and str(data)}
        problem_class = plugins.load("problem", config["name"])
        if not self._trust:
            check_stored(config)
        if lack := extras.missing(problem_class.extra):
            raise InputError(f"the problem {config['name']} {lack}")
        problem: Problem[Any] = problem_class(validate(problem_class.settings_class, config, "problem"), self._task)
        return problem

    def _load_problem(self, data: Path | None) -> Problem[Any] | None:
        try:
            # Never with the path in run.json: some problems' data is code, and a run folder is untrusted.
            problem = self._make_problem(data)
            found = {"rules_version": problem.rules_version, "engine": problem.engine_versions()}
        except InputError as error:
            self._result.skip(f"{self._task}: replays and the interval: {error}")
            return None
        for name, value in found.items():
            if self._record.get(name, value) != value:
                self._result.skip(
                    f"{self._task}: replays and the interval: {name} was {self._record[name]}, and is {value}"
                )
                return None
        return problem

    def _load_splits(self, data: Path | None) -> Splits | None:
        if self._problem is None or self._key is None or not self._record["scores"]:
            return None
        try:
            if self._record["starts_version"] != self._problem.starts_version:
                raise InputError("this version of the problem makes other starts.")
            plays_own_rules = data is None and not self._record["engine"]
            reader = self._make_problem(self._run["config"]["problem"]["data"]) if plays_own_rules else self._problem
            splits = Splits(reader, self._key)
            if splits.data_fingerprint != self._record["data_fingerprint"]:
                raise InputError("the level files have changed.")
        except InputError as error:
            hint = " Name the run's levels with --data." if self._record["data_fingerprint"] else ""
            self._result.skip(f"{self._task}: lists of starts: {error}{hint}")
            return None
        return splits

    def check(self) -> None:
        folder, scores = self._root / self._task, self._record["scores"]
        if self._run["state"] == "finished":
            sealed = {
                str(found.parent.relative_to(folder))
                for pattern in receipt.SCORES
                for found in folder.glob(f"{pattern}/{receipt.RECEIPT}")
            }
            self._result.failures += [
                f"{self._task}/{name}: run.json does not list it" for name in sorted({"final", *sealed} - set(scores))
            ]
        if (folder / events.EVENTS).is_file():
            for _ in events.read_events(folder / events.EVENTS):
                pass
        for name in scores:
            if os.path.isabs(name) or ".." in name.split("/"):
                raise Damaged(f"run.json lists a score outside the run: {name!r}")
            self._result.scores += 1
            self._result.failures += [f"{self._task}/{name}: {failure}" for failure in self._failures(name)]

    def _failures(self, name: str) -> list[str]:
        folder = self._root / self._task / name
        failures: list[str] = []
        try:
            hashes = {path: hash_file(folder / path) for path in receipt.list_files(folder) if path != receipt.RECEIPT}
            failures += hash_failures(hashes, seal := read_json(folder / receipt.RECEIPT, receipt.FORMAT))
            stated = read_json(folder / receipt.SUMMARY, summary.FORMAT)
            failures += self._claim_failures(name, stated, hashes)
            for failure in self._episode_failures(name, stated):
                failures.append(failure)
                if len(failures) >= _MOST_FAILURES_PER_SCORE:
                    break
            failures += self._seal_failures(name, seal)
        except (Damaged, OSError) as error:
            failures.append(str(error))
        except MALFORMED as error:
            failures.append(f"a file is damaged ({error!r})")
        return failures

    def _seal_failures(self, name: str, seal: dict[str, Any]) -> Iterator[str]:
        if seal["config_sha256"] != receipt.hash_settings(self._run["config"]):
            yield "the settings in run.json are not those that it was scored under"
        if self._key:
            expected = receipt.signature(self._key, f"{self._task}/{name}", seal["files"], seal["config_sha256"])
            if not hmac.compare_digest(expected, seal["signature"]):
                yield "the receipt's signature is wrong: its hashes were rewritten"

    def _wanted(self, name: str) -> tuple[Split, int]:
        controller = self._settings.controller
        if receipt.is_on_the_finals_list(name):
            return controller.split, controller.n_episodes
        return "valid", controller.n_valid_episodes

    def _claim_failures(self, name: str, stated: dict[str, Any], hashes: dict[str, str]) -> Iterator[str]:
        """What the summary says that is not a figure, against `run.json` and the files."""
        split, wanted = self._wanted(name)
        prefix = f"{receipt.CONTROLLER}/"
        episodes = self._record["scores"][name]["episodes"]
        expected = {
            "problem": self._settings.problem.name,
            "task": self._task,
            "split": split,
            "episodes": episodes,
            "episodes_wanted": wanted,
            "pool_exhausted": episodes < wanted,
            "held_out": split in self._record["held_out"] and not is_seen_again(name, split, self._record["scores"]),
            "sandbox": self._settings.sandbox and self._run["sandbox"],
            "key_fingerprint": self._run["key_fingerprint"],
            "controller_sha256": hash_tree(
                {p.removeprefix(prefix): h for p, h in hashes.items() if p.startswith(prefix)}
            ),
        } | {fact: self._record[fact] for fact in ("rules_version", "engine", "data_fingerprint")}
        if stated["sandbox"] in (again.get("sandbox") or None for again in self._run.get("resumed", ())):
            expected["sandbox"] = self._settings.sandbox and stated["sandbox"]  # It went on elsewhere.
        if receipt.is_on_the_finals_list(name):
            expected["example_given"] = self._record["example_given"]
            expected |= {"list_offset": 0} if split != "valid" else {}
        if self._problem:
            expected["step_limit"] = step_limit(self._problem.max_steps, self._settings, scored="live" not in stated)
        if "live" in stated and (stated["held_out"] or episodes != 1):
            yield "a live game can stand only for a task with one start"
        if self._splits and self._splits.is_held_out(split) != (split in self._record["held_out"]):
            yield "run.json is wrong about which splits are held out"
        yield from differences(stated, expected)

    def _episode_failures(self, name: str, stated: dict[str, Any]) -> Iterator[str]:
        problem, (split, wanted) = self._problem, self._wanted(name)
        listed = None
        if self._splits:
            lists = self._lists.setdefault(split, EpisodeLists(self._splits, split))
            listed = lists.take(wanted, stated["list_offset"])
        tally, count = summary.Tally(), 0
        with (
            (self._root / self._task / name / receipt.EPISODES).open("rb") as lines,
            progress(f"Replaying {self._task}/{name}", stated["episodes"]) as advance,
        ):
            for index, line in enumerate(lines):
                count += 1
                advance(1)
                row = msgspec.json.decode(line)
                check_format(row, f"{lines.name}:{count}", episode.FORMAT)
                if problem is None:
                    tally.add(row, index, index)
                    continue
                if difference := replay_difference(problem, row, index, stated["step_limit"]):
                    yield f"episode {index}: {difference}"
                self._result.episodes += 1
                identity = digest(problem.identity(row["start"]))
                tally.add(row, identity, digest(problem.family(row["start"])))
                if (
                    index == 0
                    and self._other_key
                    and noise_seed(problem, self._other_key, identity) == row["noise_seed"]
                ):
                    yield "it was made with this machine's key, and its key fingerprint was changed"
                if listed and self._splits:
                    draw = next(listed, None)
                    if not draw or draw.start != row["start"]:
                        listed = None
                        yield f"episode {index} is not the start that the key lists there"
                    elif "live" not in stated and self._splits.noise_seed(draw.identity) != row["noise_seed"]:
                        yield f"episode {index} does not have the noise seed that the key gives it"
        if count != stated["episodes"]:
            yield f"{receipt.EPISODES} has {count} episodes, and the summary says {stated['episodes']}"
        elif (listed and next(listed, None)) or count > wanted:
            yield f"it has {count} episodes, and the key lists another number"
        elif count < wanted and not self._splits:
            self._result.skip(f"{self._task}/{name}: that the split has only {count} of the {wanted} starts asked for")
        if not problem and len(tally):
            yield from differences(stated, tally.counts())
        if problem and len(tally):
            figures = tally.figures(problem, stated["explored"])
            may_repeat = self._splits.keeps_repeats if self._splits else not stated["held_out"]
            if figures["distinct_starts"] != count and not may_repeat:
                yield "its episodes repeat a start, which no list does"
            yield from differences(stated, figures)


def _stored_settings(path: Path, run: dict[str, Any]) -> RunSettings:
    """The core's settings of a stored run. Its plugins need not be installed."""
    config = run["config"]
    plain = {kind: {"name": config[kind]["name"]} for kind in ("agent", "protocol", "problem")}
    try:
        return validate(RunSettings, config | plain | {"features": {}})
    except InputError as error:
        refuse_later_release(path, run)
        raise Damaged(f"run.json has settings that this Playfield can't read: {error}") from error
