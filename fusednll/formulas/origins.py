"""Finds the names and comments that a formula's Python source gives to its expressions."""

import ast
import contextlib
import contextvars
import functools
import io
import sys
import tokenize
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple, TypeAlias

# The calls that were under way when an expression was made, outermost first, with the line that each was at.
Origin: TypeAlias = tuple[tuple[FrameType, int], ...]

_LANGUAGE = Path(__file__).parent
_is_recording = contextvars.ContextVar("is_recording", default=False)


class Comment(NamedTuple):
    file: str
    line: int
    text: str


@contextlib.contextmanager
def recording() -> Iterator[None]:
    """Off by default, because a frame keeps all its callers' tensors alive."""
    token = _is_recording.set(True)
    try:
        yield
    finally:
        _is_recording.reset(token)


def here() -> Origin:
    calls = []
    frame = sys._getframe() if _is_recording.get() else None
    while frame is not None and frame.f_code.co_name != "trace":
        if (file := frame.f_code.co_filename) != functools.__file__ and Path(file).parent != _LANGUAGE:
            calls.append((frame, frame.f_lineno))
        frame = frame.f_back
    return tuple(reversed(calls))


def name_of(node: object, origin: Origin) -> str | None:
    """The outermost variable that was left holding it."""
    names = (name for frame, _ in origin for name, value in frame.f_locals.items() if value is node)
    return next(names, None)


def comments_on(origin: Origin) -> Iterator[Comment]:
    """Those of each statement on the way, and the docstrings of the helpers that it went through."""
    for depth, (frame, line) in enumerate(origin):
        docstrings, comments = _read(frame.f_code.co_filename)
        if depth > 0 and line in docstrings:
            yield docstrings[line]
        if line in comments:
            yield comments[line]


@functools.cache
def _read(file: str) -> tuple[dict[int, Comment], dict[int, Comment]]:
    """For each line, its function's docstring, and the comment above or beside its statement."""
    source = Path(file).read_text()
    above: dict[int, str] = {}
    beside: dict[int, str] = {}
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            (above if token.line.lstrip().startswith("#") else beside)[token.start[0]] = token.string[2:]

    docstrings: dict[int, Comment] = {}
    comments: dict[int, Comment] = {}
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.FunctionDef | ast.Assign | ast.Return):
            continue
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if isinstance(node, ast.FunctionDef):
            docstrings |= dict.fromkeys(lines, Comment(file, node.lineno, ast.get_docstring(node) or ""))
            continue
        first = node.lineno
        while first - 1 in above:
            first -= 1
        texts = [above.get(line) or beside.get(line) for line in range(first, lines.stop)]
        if any(texts):
            comments |= dict.fromkeys(lines, Comment(file, first, "\n".join(filter(None, texts))))
    return docstrings, comments
