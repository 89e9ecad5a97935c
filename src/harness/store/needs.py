"""Works out what a Python file needs by reading it. Nothing is imported or run."""

import ast
import re
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import takewhile

LARGEST_SOURCE = 2 << 20
"""Larger files are not parsed: a syntax tree takes hundreds of times the memory of its text."""

_LONGEST_NAME = 255
_MOST_PATTERNS = 100
_FILE_PATTERN = re.compile(r"[\w.*-]+\.[A-Za-z]\w*")


@dataclass
class Needs:
    modules: list[str] = field(default_factory=list)
    """The entry file and the files that it imports, directly or not."""
    libraries: set[str] = field(default_factory=set)
    """What they import from outside the folder."""
    named: set[str] = field(default_factory=set)
    """Files whose path is spelled out by strings in them."""
    matched: set[str] = field(default_factory=set)
    """Files in a folder that they name, or that a glob or an f-string with an extension could stand for."""


def find_needs(entry: str, paths: Collection[str], read: Callable[[str], bytes], *, by_string: bool = True) -> Needs:
    needs = Needs([entry])
    local = {path.partition("/")[0].removesuffix(".py") for path in paths if path.endswith(".py")}
    words: set[str] = set()
    last_words: set[str] = set()
    for path in needs.modules:  # The list grows as imports are found.
        nodes = list(_nodes(read(path)))
        modules = [module for node in nodes for module in _imported(node, path)]
        needs.libraries.update(module for module in modules if _is_library(module, local))
        for text in _strings(nodes) if by_string else ():
            parts = text.rstrip("/").split("/")
            words.update(parts)
            # "weights/*" stands for its folder. An f-string such as "*s" stands for no file at all.
            last_words.update(
                parts[-2:-1] if "*" in parts[-1] and not _FILE_PATTERN.fullmatch(parts[-1]) else parts[-1:]
            )
            modules.append(text.removesuffix(".py"))  # As in importlib.import_module("helper").
        for file in (file for module in modules for file in _files_of(module)):
            if file in paths and file not in needs.modules:
                needs.modules.append(file)

    words.update(folder for module in needs.modules for folder in module.split("/")[:-1])
    patterns = sorted(word for word in words if "*" in word and _FILE_PATTERN.fullmatch(word))[:_MOST_PATTERNS]
    for path in paths:
        *folders, name = parts = path.split("/")
        spelled = list(takewhile(words.__contains__, parts))
        fits = spelled == folders and any(fnmatchcase(name, pattern) for pattern in patterns)
        if spelled == parts:
            needs.named.add(path)
        elif (fits or last_words.intersection(spelled)) and not name.startswith("."):
            needs.matched.add(path)
    return needs


def _is_library(module: str, local: set[str]) -> bool:
    return module.partition(".")[0] not in local and "__main__" not in module and len(module) < 100


def _nodes(source: bytes) -> Iterator[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return iter(())  # The sandbox will report it, as the controller's own fault.


def _strings(nodes: list[ast.AST]) -> Iterator[str]:
    """Those that could be paths. Keys such as "data" or "notes" are not, whatever lies beside the file."""
    keys = {id(key) for node in nodes if isinstance(node, ast.Dict) for key in node.keys}
    keys.update(id(node.slice) for node in nodes if isinstance(node, ast.Subscript))
    for node in nodes:
        text = ""
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in keys:
            text = node.value
        elif isinstance(node, ast.JoinedStr):
            text = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
        if 0 < len(text) <= _LONGEST_NAME:
            yield text


def _imported(node: ast.AST, path: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    package = path.split("/")[: -node.level] if node.level else []
    base = [*package, *filter(None, [node.module])]
    return [".".join([*base, alias.name]).removesuffix(".*") for alias in node.names]


def _files_of(module: str) -> Iterator[str]:
    """The files that importing a dotted name could run."""
    parts = module.split(".")
    for length in range(1, len(parts) + 1):
        stem = "/".join(parts[:length])
        yield from (f"{stem}.py", f"{stem}/__init__.py")
