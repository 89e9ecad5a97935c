"""Works out what a Python file needs by reading it. Nothing is imported or run."""

import ast
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

LARGEST_SOURCE = 2 << 20
"""Larger files are not parsed: a syntax tree takes hundreds of times the memory of its text."""

_LONGEST_NAME = 255
_MOST_PATTERNS = 100


@dataclass
class Needs:
    modules: list[str] = field(default_factory=list)
    """The entry file and the files that it imports, directly or not."""
    libraries: set[str] = field(default_factory=set)
    """What they import from outside the folder."""
    named: set[str] = field(default_factory=set)
    """Files whose name, or whose folder's name, is a string in them."""
    matched: set[str] = field(default_factory=set)
    """Files that a glob or an f-string in them could stand for."""


def find_needs(entry: str, paths: Collection[str], read: Callable[[str], bytes]) -> Needs:
    needs = Needs([entry])
    local = {path.partition("/")[0].removesuffix(".py") for path in paths if path.endswith(".py")}
    strings: set[str] = set()
    for path in needs.modules:  # The list grows as imports are found.
        for node in _nodes(read(path)):
            if (text := _text_of(node)) is not None:
                strings.add(text)
            for module in _imported(node, path):
                needs.modules += [file for file in _files_of(module) if file in paths and file not in needs.modules]
                if module.partition(".")[0] not in local and "__main__" not in module and len(module) < 100:
                    needs.libraries.add(module)
            # importlib.import_module("helper"), and open("helper.py").
            for file in (*_files_of(text), text) if text else ():
                if file.endswith(".py") and file in paths and file not in needs.modules:
                    needs.modules.append(file)
    names = {os.path.basename(text.rstrip("/")) for text in strings if len(text) <= _LONGEST_NAME}
    patterns = sorted(name for name in names if "*" in name and name.strip("*._- "))[:_MOST_PATTERNS]
    for path in paths:
        parts = path.split("/")
        if names.intersection(parts):
            needs.named.add(path)
        elif any(fnmatchcase(parts[-1], pattern) for pattern in patterns):
            needs.matched.add(path)
    return needs


def _nodes(source: bytes) -> Iterator[ast.AST]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return iter(())  # The sandbox will report it, as the controller's own fault.


def _text_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value if len(node.value) <= _LONGEST_NAME else None
    if isinstance(node, ast.JoinedStr):
        return "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in node.values)
    return None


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
