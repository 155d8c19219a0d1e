"""Finds the code in a reply as models really write it, in time linear in the reply's length."""

import ast
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from textwrap import dedent
from typing import Any, NamedTuple

from ferrule.errors import AgentParsingError

Tags = tuple[str, str]

DEFAULT_TAGS = ("<code>", "</code>")
MARKDOWN_TAGS = ("```python", "```")
_THOUGHT = r"(?i:(?:seed:)?(?:think|thinking|reasoning|thought|scratchpad)[>▷]|(?-i:THINK)\])"
# A mark that is only mentioned, in backticks or in a sentence, neither starts nor ends any thinking.
_MENTION = rf"(?!(?<=`)[<\[◁]/?{_THOUGHT}`|(?<=[a-z] )[<\[◁]/?{_THOUGHT}(?:[.,]| [a-z]++(?![\w(]| =)))"
END_OF_THINKING = re.compile(rf"(?=[<\[◁]/){_MENTION}./{_THOUGHT}")
THINKING = rf"(?P<think>(?=[<\[◁]){_MENTION}.{_THOUGHT})|(?P<unthink>{END_OF_THINKING.pattern})"
# After an action, the model goes on as if it had seen the result, or been given another task.
INVENTED_RESULT = re.compile(
    r"(?im)observation|tool_(?:response|result|output)|<(?:output|result|stdout)>|\b(?:prints|printed|returned)\b"
    r"|\b(?:output|result|log)s?[*]{0,2}(?: is | was |:[*\s]*+\S)"
    r"|^[ *#]{0,8}+(?:output|result|out|out\[\d++\]|stdout|error|last value|task)[*]{0,2}:|^-?\d++(?:\.\d++)?\n"
)

_PYTHON = {"python", "python3", "py", "py3", "ipython", "tool_code", "code"}
_FENCE = r"(?<![`~])(?P<fence>`{3,}+|~{3,}+)[ \t]*+(?P<language>[\w+-]*+)(?P<info>[^\n`]{0,80}+)\n"
_ATTRIBUTE = re.compile(r"""\s*+(?:\w++=["']|(?:title|file|filename|id)=)""")
_WARNS = re.compile(r"\\|\d(?:and|else|for|i[fns]|not|or)")
# An unfinished string runs to the end of its line, or of the text, so that no character is read twice.
_STRING_OR_COMMENT = (
    r"(?P<quote>'''|\"\"\")(?:\\.|(?!(?P=quote)).)*+(?P<long_end>(?P=quote))?"
    r"|(?P<mark>['\"])(?:\\.|(?!(?P=mark))[^\n])*+(?P<end>(?P=mark))?"
    r"|#[^\n]*+"
)


@dataclass
class CodeReply:
    """`thought` is the prose before the code. `complete` is false if the last block was never closed."""

    thought: str
    code: str
    complete: bool = True


class _Block(NamedTuple):
    start: int
    end: int
    language: str
    code: str
    complete: bool


def without_thinking(text: str) -> str:
    """A reply without the thinking that opens it."""
    return END_OF_THINKING.split(text)[-1].strip()


def read_code(text: str, tags: Tags) -> CodeReply:
    """The action in a reply, without drafts and invented results. Raises `AgentParsingError` if there is none."""
    text = text.replace("\r\n", "\n").removeprefix("\ufeff")
    if not text.startswith(("Thought:", "Code:", "<", "`")) and _is_program(text.strip()):  # marks are in its strings
        return CodeReply("", text.strip(), complete=False)
    for inline in (False, True):
        prose_start, blocks = _scan(text, tags, inline)
        if chosen := _choose(text, blocks):
            code = "\n\n".join(block.code for block in chosen)
            return CodeReply(text[prose_start : chosen[0].start].strip(), code, chosen[-1].complete)
    bare = re.sub(r"\A\s*+(?:(?s:.*?)^Code:|Thought:.*)", "", text[prose_start:], flags=re.MULTILINE).strip()
    bare = bare.removesuffix(tags[1]).removesuffix("```").strip("`").strip()
    if _is_program(bare):
        return CodeReply("", bare, complete=False)
    thought, _, last_line = bare.rpartition("\n")
    if last_line.startswith("final_answer(") and _is_program(last_line) and not INVENTED_RESULT.search(thought):
        return CodeReply(thought.strip(), last_line, complete=False)
    problem = "Your reply has no code." if text.strip() else "Your reply was empty."
    raise AgentParsingError(f"{problem} Write Python in this form:\n{tags[0]}\nfinal_answer(...)\n{tags[1]}")


def parse_code_blobs(text: str, code_block_tags: Tags = DEFAULT_TAGS) -> str:
    """The code in a reply. Raises `ValueError` if there is none."""
    try:
        return read_code(text, code_block_tags).code
    except AgentParsingError as error:
        raise ValueError(error.message) from None


def extract_code_from_text(text: str, code_block_tags: Tags = DEFAULT_TAGS) -> str | None:
    """The code in a reply's blocks, or None if it has no block."""
    chosen = _choose(text, _scan(text, code_block_tags, inline=True)[1])
    return "\n\n".join(block.code for block in chosen) or None


def _choose(text: str, blocks: list[_Block]) -> list[_Block]:
    """The first Python block and those that go on from it, up to anything that looks like a result."""
    chosen: list[_Block] = []
    # A name that is marked up within a line is prose.
    blocks = [each for each in blocks if not each.code.isidentifier() or "\n" in text[each.start : each.end]] or blocks
    for block in blocks:
        if chosen and (block.language not in _PYTHON or INVENTED_RESULT.search(text, chosen[-1].end, block.start)):
            break
        if chosen and block.code in (chosen[0].code, chosen[-1].code):  # a model that repeats itself means it once
            break
        if block.language in _PYTHON and block.code:
            chosen.append(block)
    unlabelled = (block for block in blocks if block.code and (not block.language or "final_answer(" in block.code))
    return chosen or sorted(unlabelled, key=lambda block: not _is_program(block.code))[:1]


def _scan(text: str, tags: Tags, inline: bool) -> tuple[int, list[_Block]]:
    """Where the prose starts, after any thinking, and the blocks. Only with `inline` may one start in mid-sentence."""
    grammar = _grammar(tuple(tags))
    opener = grammar.inline_opener if inline else grammar.opener
    position = prose_start = 0
    blocks: list[_Block] = []
    while match := opener.search(text, position):
        if match["think"]:
            end = END_OF_THINKING.search(text, match.end())
            position = end.end() if end else len(text)
            prose_start = prose_start if blocks else position
        elif match["unthink"]:  # the chat template opened the thinking, so all before this was a draft
            position = prose_start = match.end()
            blocks.clear()
        else:
            blocks.append(_read_block(text, match, grammar))
            position = blocks[-1].end
    return prose_start, blocks


def _read_block(text: str, opener: re.Match[str], grammar: "_Grammar") -> _Block:
    language = opener["language"].lower() if opener["fence"] else "python"
    second_opener = grammar.second_opener.match(text, opener.end()) if not opener["fence"] else None
    second_opener = second_opener or grammar.second_tag.match(text, opener.end())
    start = (second_opener or opener).end()
    if language in _PYTHON and (info := opener["info"]) and not _ATTRIBUTE.match(info) and _is_program(info.strip()):
        start = opener.start("info")
    if language and language not in _PYTHON:
        closer = grammar.closer.search(text, start)
    else:
        closer = _find_closer(text, start, grammar)
    if closer is None:
        return _Block(opener.start(), len(text), language, _tidy(_without_cut_closer(text[start:], grammar)), False)
    second_closer = grammar.second_closer.match(text, closer.end()) if second_opener else None
    code = text[start : closer.start()]
    cut_in_comment = closer.end() == len(text) and "#" in code.rpartition("\n")[2]
    return _Block(opener.start(), (second_closer or closer).end(), language, _tidy(code), not cut_in_comment)


def _find_closer(text: str, start: int, grammar: "_Grammar") -> re.Match[str] | None:
    """The closing mark outside strings. One that ends a comment or a broken string counts if the block has no other."""
    doubtful = None
    for token in grammar.token.finditer(text, start):
        if doubtful and grammar.next_part.match(text, token.start()):
            break
        if token["closer"] is not None:
            return token
        if token["quote"] and not token["long_end"]:
            return doubtful or grammar.closer.search(text, token.start())
        if not (doubtful or token["quote"] or token["end"] or grammar.inline_opener.search(token[0])):
            marks = list(grammar.closer.finditer(text, token.start(), token.end()))
            if len(marks) == 1 and not text[marks[0].end() : token.end()].strip():
                doubtful = marks[0]
    return doubtful


def _without_cut_closer(code: str, grammar: "_Grammar") -> str:
    code = code.rstrip()
    for closer in grammar.closing_tags:
        for length in range(len(closer) - 1, 0, -1):
            if code.endswith(closer[:length]) and (length > 1 or code[:-1].endswith("\n") or closer[0] == "`"):
                return code[:-length]
    return code


def _tidy(code: str) -> str:
    """`dedent` also empties the blank lines of strings, so it is used only where it is needed."""
    code = re.sub(r"\A\s*+python3?\n", "", code)
    return (dedent(code) if re.match(r"(?:[ \t]*+\n)*+[ \t]", code) else code).strip()


def parse_quietly(source: str, mode: str = "exec") -> Any:
    """A stray backslash, or a word like "5in", in a model's reply is no reason to warn the user."""
    if not _WARNS.search(source):  # the filters are global, so leave them alone where possible
        return ast.parse(source, mode=mode)
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source, mode=mode)


def _is_program(text: str) -> bool:
    """Whether this is Python that does something: "Answer: yes" parses too."""
    try:
        tree = parse_quietly(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    if any(isinstance(node, ast.AnnAssign) and node.value is None for node in tree.body):
        return False
    return any(isinstance(node, ast.Call | ast.Assign | ast.Import | ast.ImportFrom) for node in ast.walk(tree))


class _Grammar:
    def __init__(self, tags: tuple[str, ...]) -> None:
        pairs = [DEFAULT_TAGS] if tags[0].startswith("```") else [(tags[0].strip(), tags[1].strip()), DEFAULT_TAGS]
        opening = "|".join(re.escape(pair[0]) for pair in pairs) + r"|<code [^<>\n]{1,80}>|<CODE>|<python>"
        closing = "|".join(re.escape(pair[1]) for pair in pairs) + r"|</(?:code ++|CODE|python)>"
        self.closing_tags = [*(pair[1] for pair in pairs), "```"]
        self.opener = re.compile(rf"(?m){THINKING}|{_FENCE}|^[ \t]*+(?:{opening})|(?:{opening})[ \t]*+\n")
        self.inline_opener = re.compile(rf"{THINKING}|{_FENCE}|{opening}|```(?:python3?|py) ")
        self.second_opener = re.compile(rf"\s*+{_FENCE}")
        self.second_tag = re.compile(rf"\s*+(?:{opening})")
        endings = rf"<end_(?:code|action)>|<\|\w++\|>|^(?:{opening})\s*+\Z|(?=</think>)|^(?=Observation:)"
        self.closer = re.compile(rf"(?m){closing}|`{{3,}}+|^~{{3,}}+|{endings}")
        self.next_part = re.compile(rf"{opening}|```\w|Observation:")
        self.second_closer = re.compile(rf"\s*+(?:{closing}|`{{3,}}+)")
        closer = self.closer.pattern.removeprefix("(?m)")
        self.token = re.compile(rf"(?ms)(?P<closer>{closer})|{opening}|{_STRING_OR_COMMENT}")


_grammar = lru_cache(maxsize=16)(_Grammar)
