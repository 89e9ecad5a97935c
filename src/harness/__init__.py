"""Playfield's public Python API: what a problem, protocol, feature or agent is written against."""

from harness.agent import Agent
from harness.datasets import DataSet
from harness.errors import InputError, InvalidAction, ProviderError, Refusal, unknown_name
from harness.problem import Files, Game, Json, Problem
from harness.protocol import Command, Feature, Protocol
from harness.running.scoring import Score
from harness.running.session import Session
from harness.running.task import Task
from harness.sandbox.command import Completed
from harness.settings import PluginSettings, ProblemSettings, RunSettings, Settings, UserPath
from harness.splits.sources import Generated, LevelFiles, OfficialSplits, Source
from harness.textfiles import read_text

__all__ = [
    "Agent",
    "Command",
    "Completed",
    "DataSet",
    "Feature",
    "Files",
    "Game",
    "Generated",
    "InputError",
    "InvalidAction",
    "Json",
    "LevelFiles",
    "OfficialSplits",
    "PluginSettings",
    "Problem",
    "ProblemSettings",
    "Protocol",
    "ProviderError",
    "Refusal",
    "RunSettings",
    "Score",
    "Session",
    "Settings",
    "Source",
    "Task",
    "UserPath",
    "read_text",
    "unknown_name",
]
