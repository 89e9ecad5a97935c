# The public names. `__init__.py` reads this file, and imports each name's module when it is first used.

from .agent import Agent
from .audit.report import Check, Finding
from .budget import StopReason
from .checks.conformance import check_problem
from .console import progress
from .datasets import DataSet
from .engine.arrays import pack_data, unpack_data
from .engine.episode import Episode
from .engine.processes import map_on_cores
from .engine.segment import Referee
from .engine.worker import Allowance, Fault
from .errors import InputError, InvalidAction, PlayfieldError, ProviderError, Refusal, Unreadable, unknown_name
from .llm.agent import Installation, ModelAgent, RequestRefused
from .llm.cli_agent import ProgramAgent, ask_version, find_interpreter, find_program
from .llm.command_agent import CommandAgent
from .llm.messages import Message, ModelReply
from .llm.player import Dialogue, PlayerAgent, PlayerSettings
from .llm.settings import ModelSettings, ProgramSettings, SubscriptionSettings
from .llm.subscription import Login, LoginFile
from .panels import Block, Facts, Film, Link, Panel, PanelData, Pictures, Plot, Series, Table, Text
from .paths import scratch_folder
from .problem import BatchedRules, Box, Discrete, Extra, Files, Finder, Game, Json, Labels, Problem
from .protocol import Command, Feature, Protocol
from .report.charts import Figure
from .report.leaderboard import Comparison, compare
from .runner.code import Code
from .runner.scoring import Score
from .runner.session import Session
from .runner.task import Task
from .runner.unattended import Access, Unattended
from .sandbox.sandbox import Completed
from .scripting import run, score
from .server.hosting import connect
from .settings import PluginSettings, ProblemSettings, RunSettings, Settings, UserPath
from .splits.sources import Generated, LevelFiles, Listed, OfficialSplits, Seeded, Source, playable_levels
from .store.reader import Results, StoredRun, StoredTask
from .training.job import Learner, TrainerSettings, TrainingJob
from .training.trainer import Baseline, Trainer
from .tutoring import Lessons, Tutor
from .util.files import StateFile, hash_tree
from .util.seeding import SeededRandomness
from .util.text import is_too_deep, python_files, read_text, shell_writing
from .util.untrusted import UntrustedFolder

__all__ = [
    "Access",
    "Agent",
    "Allowance",
    "Baseline",
    "BatchedRules",
    "Block",
    "Box",
    "Check",
    "Code",
    "Command",
    "CommandAgent",
    "Comparison",
    "Completed",
    "DataSet",
    "Dialogue",
    "Discrete",
    "Episode",
    "Extra",
    "Facts",
    "Fault",
    "Feature",
    "Figure",
    "Files",
    "Film",
    "Finder",
    "Finding",
    "Game",
    "Generated",
    "InputError",
    "Installation",
    "InvalidAction",
    "Json",
    "Labels",
    "Learner",
    "Lessons",
    "LevelFiles",
    "Link",
    "Listed",
    "Login",
    "LoginFile",
    "Message",
    "ModelAgent",
    "ModelReply",
    "ModelSettings",
    "OfficialSplits",
    "Panel",
    "PanelData",
    "Pictures",
    "PlayerAgent",
    "PlayerSettings",
    "PlayfieldError",
    "Plot",
    "PluginSettings",
    "Problem",
    "ProblemSettings",
    "ProgramAgent",
    "ProgramSettings",
    "Protocol",
    "ProviderError",
    "Referee",
    "Refusal",
    "RequestRefused",
    "Results",
    "RunSettings",
    "Score",
    "Seeded",
    "SeededRandomness",
    "Series",
    "Session",
    "Settings",
    "Source",
    "StateFile",
    "StopReason",
    "StoredRun",
    "StoredTask",
    "SubscriptionSettings",
    "Table",
    "Task",
    "Text",
    "Trainer",
    "TrainerSettings",
    "TrainingJob",
    "Tutor",
    "Unattended",
    "Unreadable",
    "UntrustedFolder",
    "UserPath",
    "ask_version",
    "check_problem",
    "compare",
    "connect",
    "find_interpreter",
    "find_program",
    "hash_tree",
    "is_too_deep",
    "map_on_cores",
    "pack_data",
    "playable_levels",
    "progress",
    "python_files",
    "read_text",
    "run",
    "score",
    "scratch_folder",
    "shell_writing",
    "unknown_name",
    "unpack_data",
]
