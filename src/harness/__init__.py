"""Playfield's public Python API: what a problem, protocol, agent or viewer is written against."""

from harness.agent import Agent
from harness.audit.checks import Check, Finding
from harness.authoring import check_problem, connect
from harness.backends.client import RequestRefused
from harness.backends.finding import ask_version, find_program
from harness.backends.login import Login, LoginFile
from harness.backends.model_agent import Installation, ModelAgent
from harness.backends.program_agent import ProgramAgent
from harness.backends.settings import ModelSettings, ProgramSettings, SubscriptionSettings
from harness.batched import BatchedRules
from harness.datasets import DataSet
from harness.engine.episode import Episode
from harness.engine.segment import Referee
from harness.engine.worker import Allowance, Fault
from harness.errors import InputError, InvalidAction, ProviderError, Refusal, unknown_name
from harness.nesting import is_too_deep
from harness.panels import Block, Facts, Film, Link, Panel, PanelData, Pictures, Plot, Series, Table, Text
from harness.paths import scratch_folder
from harness.problem import Extra, Files, Finder, Game, Json, Problem
from harness.protocol import Command, Feature, Protocol
from harness.results import Comparison, Results, StoredRun, StoredTask, Unreadable, compare
from harness.running.code import Code
from harness.running.scoring import Score
from harness.running.session import Session
from harness.running.task import Task
from harness.running.unattended import Access, Unattended
from harness.sandbox.command import Completed
from harness.settings import PluginSettings, ProblemSettings, RunSettings, Settings, UserPath
from harness.spaces import Box, Discrete
from harness.splits.sources import Generated, LevelFiles, Listed, OfficialSplits, Seeded, Source
from harness.store.files import hash_tree
from harness.store.state_file import StateFile
from harness.store.untrusted import UntrustedFolder
from harness.terminal import progress
from harness.textfiles import python_files, read_text, shell_writing
from harness.training import Learner, Trainer, TrainerSettings, TrainingJob
from harness.training.baseline import Baseline
from harness.tutoring import Lessons, Tutor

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
    "Comparison",
    "Completed",
    "DataSet",
    "Discrete",
    "Episode",
    "Extra",
    "Facts",
    "Fault",
    "Feature",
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
    "Learner",
    "Lessons",
    "LevelFiles",
    "Link",
    "Listed",
    "Login",
    "LoginFile",
    "ModelAgent",
    "ModelSettings",
    "OfficialSplits",
    "Panel",
    "PanelData",
    "Pictures",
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
    "Series",
    "Session",
    "Settings",
    "Source",
    "StateFile",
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
    "find_program",
    "hash_tree",
    "is_too_deep",
    "progress",
    "python_files",
    "read_text",
    "scratch_folder",
    "shell_writing",
    "unknown_name",
]
