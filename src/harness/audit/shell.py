"""Takes a tool call apart into the commands that it runs and the code that it writes. Prose is neither."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

LONGEST_READ, _DEEPEST = 1 << 18, 4
_HEREDOC = re.compile(r"""(?<!<)<<-?\s*['"\\]?([A-Za-z_]\w*)""")
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*+'|"(?:\\[\s\S]|[^"\\])*+"|\\[\s\S])|(?<![^\s;])#.*""")
_PROSE_IN_CODE = re.compile(r'''(?s:""".*?""")|(?m:(?:^|[ \t])#(?: .*)?$)''')
_LITERAL = re.compile(r"""'([^'\n]*)'|"([^"\n]*)\"""")
_SPAWNS = re.compile(r"\b(?:system|popen|Popen|run|call|check_call|check_output|getoutput)\(\s*f?(\[?)")
_WRAPPERS = {"env", "time", "nohup", "nice", "exec", "timeout", "xargs", "do", "then", "else", "if", "!", "{"}
_SHELLS = ("sh", "bash", "zsh", "dash")
_WRAPPED = re.compile(r"""\S*sh -l?c ((?:'[^']*+'|"(?:\\[\s\S]|[^"\\])*+"|\\[\s\S])++)\s*""")
_REDIRECTION = re.compile(r"&?>[>&|]?|<&?")
_PATCHED = re.compile(r"(?m)^\*\*\* (?:Add|Update) File: (.*)$")


class Part(NamedTuple):
    """One of: a command's words; a line of Python with its string literals; a path or an address given to a tool."""

    kind: str
    words: list[str]
    line: str = ""


def parts_of(given: Any) -> Iterator[Part]:
    fields = given if isinstance(given, dict) else {"command": given}
    path = str(fields.get("file_path") or fields.get("path") or "")
    if path:
        yield Part("path", [path])
    if isinstance(fields.get("url"), str):
        yield Part("url", [fields["url"]])
    for name, value in fields.items():
        if name in ("command", "cmd") and isinstance(value, list):
            yield from _command([*map(str, value)], 0)
        elif not isinstance(value, str):
            continue
        elif value.startswith("*** Begin Patch"):
            pieces = _PATCHED.split(value)
            for patched, body in zip(pieces[1::2], pieces[2::2], strict=True):
                yield from _file(patched, "\n".join(line[1:] for line in body.split("\n") if line[:1] == "+"), 0)
        elif name in ("command", "cmd"):
            yield from _script(value, 0)
        elif name == "code":
            yield from _python(value, 0)
        elif name in ("content", "new_string", "new_str", "file_text"):
            yield from _file(path, value, 0)


def _file(path: str, content: str, depth: int) -> Iterator[Part]:
    if path.endswith(".py"):
        yield from _python(content, depth)
    elif path.endswith(".sh"):
        yield from _script(content, depth)


def _script(script: str, depth: int) -> Iterator[Part]:
    if depth > _DEEPEST:
        return
    if wrapped := _WRAPPED.fullmatch(script):  # As Codex reports every command. Its quotes would hide a heredoc's end.
        script = _QUOTED_OR_COMMENT.sub(_unquoted, wrapped[1])
    every = script[:LONGEST_READ].split("\n")
    lines, kept, whole_lines = iter(every), [], {line.strip() for line in every}
    for line in lines:
        kept.append(line)
        # `1 << n` opens none.
        if (opening := _HEREDOC.search(line)) and (opening[1] in whole_lines or re.search(r"<<\s*['\"]|EOF", line)):
            body = "\n".join(iter(lambda: next(lines, opening[1]).removeprefix("\t"), opening[1]))
            words = re.findall(r"[\w./-]+", line)
            if any(word.endswith(".py") or _is_python(word) for word in words):
                yield from _python(body, depth + 1)
            elif any(word.endswith(".sh") or word in _SHELLS for word in words):
                yield from _script(body, depth + 1)
    text = _QUOTED_OR_COMMENT.sub(r"\1", "\n".join(kept)).replace("\\\n", " ")
    for inner in _SUBSTITUTION.findall(text):
        yield from _script(inner, depth + 1)
    command: list[str] = []
    for word in (*_words(text), "\n"):
        if word and not word.strip("();|&\n"):
            yield from _command(command, depth)
            command = []
        else:
            command.append(word)


def _unquoted(piece: re.Match[str]) -> str:
    text = piece[0]
    if text[0] == '"':
        return re.sub(r'\\([$`"\\])', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1:]


def without_redirections(words: list[str]) -> list[str]:
    """`2>/dev/null` is three words, and no argument."""
    marks = {at for at, word in enumerate(words) if _REDIRECTION.fullmatch(word)}
    return [
        word for at, word in enumerate(words) if not ({at, at - 1} & marks or (at + 1 in marks and word in ("1", "2")))
    ]


def _words(text: str) -> Iterator[str]:
    lexer = shlex.shlex(text, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        yield from lexer
    except ValueError:  # An open quote: the shell would have run no more either.
        return


def _command(words: list[str], depth: int) -> Iterator[Part]:
    at = 0
    while at < len(words) and (words[at] in _WRAPPERS or re.match(r"\w+=|[\d-]", words[at])):
        at += 1
    if not (words := words[at:]):
        return
    program = posixpath.basename(words[0])
    inline = next((words[at + 1] for at, word in enumerate(words[:-1]) if re.fullmatch(r"-l?c", word)), None)
    if inline is not None and program in _SHELLS:
        yield from _script(inline, depth + 1)
    elif inline is not None and _is_python(program):
        yield from _python(inline, depth + 1)
    else:
        yield Part("command", words[2:] if _is_python(program) and words[1:2] == ["-m"] and words[2:] else words)


def _python(source: str, depth: int) -> Iterator[Part]:
    for line in _PROSE_IN_CODE.sub("", source[:LONGEST_READ]).split("\n"):
        yield Part("code", _literals(line), line)
        if (spawn := _SPAWNS.search(line)) and (given := _literals(line[spawn.end() :])) and depth <= _DEEPEST:
            yield from _command(given, depth + 1) if spawn[1] else _script(given[0], depth + 1)


def _literals(line: str) -> list[str]:
    return [single or double for single, double in _LITERAL.findall(line)]


def _is_python(program: str) -> bool:
    return bool(re.fullmatch(r"(?:.*/)?python[\d.]*", program))
