"""The only place where untrusted text becomes HTML: Markdown with nothing active in it, and highlighted code."""

from functools import lru_cache
from pathlib import PurePosixPath

from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments import format as format_tokens
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from viewer.formats import visible

# A short list of well-worn lexers, on short texts, because a lexer's patterns can be made to run for long.
_LEXERS = {
    **dict.fromkeys(("py", "pyi", "python", "python3"), "python"),
    **dict.fromkeys(("sh", "bash", "shell"), "bash"),
    **dict.fromkeys(("json", "jsonl", "complete"), "json"),
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    **dict.fromkeys(("js", "mjs", "javascript"), "javascript"),
    **dict.fromkeys(("xml", "svg", "html"), "xml"),
    **dict.fromkeys(("c", "h", "cpp", "hpp"), "cpp"),
    **dict.fromkeys(("diff", "patch"), "diff"),
    "toml": "toml",
}
_LONGEST_HIGHLIGHTED, _LONGEST_LINE = 150_000, 2000


def language_of(path: str) -> str:
    return PurePosixPath(path).name.rpartition(".")[2].lower()


def highlighted(code: str, language: str) -> Markup:
    """No element spans two lines, so the result can be split at its line ends."""
    code = visible(code).replace("\r\n", "\n").replace("\r", "\n")
    if language not in _LEXERS or len(code) > _LONGEST_HIGHLIGHTED or max(map(len, code.split("\n"))) > _LONGEST_LINE:
        return escape(code)
    return _highlighted(code, _LEXERS[language])


@lru_cache(maxsize=64)
def _highlighted(code: str, lexer: str) -> Markup:
    tokens = get_lexer_by_name(lexer, stripnl=False, ensurenl=False).get_tokens(code + "\n")
    return Markup(format_tokens(tokens, HtmlFormatter(nowrap=True, classprefix="t-")).removesuffix("\n"))


def _fenced(code: str, language: str, _attributes: str) -> str:
    return str(highlighted(code, language))  # Joined to a `Markup`, the parser's own tags would be escaped.


# Raw HTML, links and images stay as they were typed: a link hides its target, and an image is a request.
_MARKDOWN = MarkdownIt("commonmark", {"html": False, "highlight": _fenced})
_MARKDOWN.enable(["table", "strikethrough"])
_MARKDOWN.disable(["link", "image", "autolink", "reference", "entity", "html_inline", "html_block", "lheading"])


@lru_cache(maxsize=256)
def markdown(source: str) -> Markup:
    return Markup(_MARKDOWN.render(visible(source)))
