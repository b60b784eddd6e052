"""Translates the patterns of `grep -E` in a UTF-8 locale to RE2's, and refuses those that it cannot.

Two things that RE2 lacks are made up for by rewriting the text, with surrogates that UTF-8 never holds:
- A byte that is not UTF-8 becomes the character that surrogateescape gives it.
- RE2's word edges know ASCII only, so the edges of words and lines can be written into a line as marks.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from p2pmr.errors import BadInput
from p2pmr.tables.regexes import MAX_PATTERN_LENGTH

MAX_REPEAT = 1000
MAX_PROBES = 5

LINE_START, LINE_END, WORD_START, WORD_END = "\ud800\ud801\ud802\ud803"
_MARKS = r"\x{d800}-\x{d803}"
_SKIP_MARKS = f"[{_MARKS}]*"
_MARKS_OF = {"^": LINE_START, "$": LINE_END, r"\<": WORD_START, r"\>": WORD_END, r"\b": WORD_START + WORD_END}

_LETTERS = r"\pL\pM\p{Nl}\p{Nd}"
_SPACES = r" \x{1680}\x{2000}-\x{2006}\x{2008}-\x{200a}\x{205f}\x{3000}"
_PUNCTUATION = r"\pP\pS\p{No}\p{Cf}\p{Co}\x{a0}\x{2007}\x{202f}"
# A class's members in ASCII, and in all of Unicode.
_CLASSES = {
    "alnum": ("0-9A-Za-z", _LETTERS),
    "alpha": ("A-Za-z", r"\pL\pM\p{Nl}"),
    "blank": (r"\t ", r"\t" + _SPACES),
    "cntrl": (r"\x00-\x1f\x7f", r"\p{Cc}\x{2028}\x{2029}"),
    "digit": ("0-9", "0-9"),
    "graph": ("!-~", _LETTERS + _PUNCTUATION),
    "lower": ("a-z", r"\p{Ll}"),
    "print": (" -~", _LETTERS + _PUNCTUATION + _SPACES),
    "punct": (r"!-/:-@\[-`{-~", _PUNCTUATION),
    "space": (r"\t\v\f ", r"\t\v\f\x{2028}\x{2029}" + _SPACES),
    "upper": ("A-Z", r"\p{Lu}"),
    "xdigit": ("0-9A-Fa-f", "0-9A-Fa-f"),
}
_SHORTHANDS = {"w": "_[:alnum:]", "s": "[:space:]", "d": "[:digit:]"}
WORD_CHARACTER = f"[_{_LETTERS}]"

_TOKEN = re.compile(
    r"(?P<repeat>[*+?]|\{(?P<least>[0-9]*)(?P<comma>,?)(?P<most>[0-9]*)\})"
    r"|(?P<edge>[$^]|\\[b<>])"
    r"|\[(?P<negated>\^?+)(?P<members>\]?+(?:\[:.*?:\]|[^]])*+)\]"
    r"|\\?."
)
_MEMBER = re.compile(r"\[:(?P<name>.*?):\]|(?P<unsupported>\[[.=:])|(?P<low>.)(?:-(?P<high>.))?")
_CORE = re.compile(r"""[ /"':=,-]*(\w[\w /"':=,-]{2,}\w)[ /"':=,-]*""")
_ESCAPED = re.compile(r"\\[.*+?()|]")
_NOT_PLAIN = re.compile(r"[\\.^$]|\[:")


class Pattern(NamedTuple):
    """RE2 expressions for one pattern. Unicode's classes are slow to compile, so most lines avoid them."""

    rough: str
    """Matches every line that the pattern does, alone or amid other lines, and perhaps more."""
    on_ascii: str | None
    """Exact on ASCII lines, if RE2's own word edges will do."""
    exact: str
    marks: int
    """How often each mark must be written into a line for `exact`, where an edge uses one up."""
    probes: tuple[str, ...]
    """Together these match all that `rough` does, and are the quickest way to rule a long text out."""
    is_plain: bool = False
    """It matches only printable ASCII, wherever that stands, so text needs no checking or cutting."""
    is_inverted: bool = False
    """The lines that it does not match are the ones that count."""


class _Token(NamedTuple):
    kind: str
    text: str
    rough: str = ""
    """A cheaper form of `text`, if any, which matches the same in ASCII and at least as much beyond."""


def translate(pattern: str, *, ignore_case: bool = False, fixed: bool = False) -> Pattern:
    """Return the RE2 expressions for a pattern. As in grep, each of its lines is a pattern of its own."""
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise BadInput(f"a pattern may have at most {MAX_PATTERN_LENGTH:,} characters")
    try:
        if re.search("[\r\ud800-\udc7f\udd00-\udfff]", pattern):
            raise ValueError("no line holds a carriage return or a surrogate")
        tokens = [token for line in pattern.split("\n") for token in _branch(line, fixed)][1:]
        flags = "(?mi)" if ignore_case else "(?m)"
        anchors = {"^": "^", "$": "$"}
        rough = flags + _write(tokens, anchors, rough=True)
    except ValueError as error:
        raise BadInput(f"bad pattern '{pattern}': {error}") from None
    probes = tuple(flags + _write(branch, anchors, rough=True) for branch in _probed(tokens))
    is_printable = pattern.isascii() and pattern.isprintable()
    is_plain = (
        is_printable and not ignore_case and (fixed or not _NOT_PLAIN.search(_ESCAPED.sub("", pattern)))
    )
    if is_plain and (core := _CORE.fullmatch(pattern)):
        # RE2 skips ahead by a text's first and last byte, which works badly on spaces and slashes.
        probes = ("".join(map(_literal, core[1])),)
    edges = [token.text for token in tokens if token.kind == "edge"]
    if set(edges) <= set(anchors):
        return Pattern(rough, rough, flags + _write(tokens, anchors), 0, probes, is_plain)
    native = anchors | {r"\b": r"\b"}
    on_ascii = flags + _write(tokens, native, rough=True) if set(edges) <= set(native) else None
    marked = {edge: f"{_SKIP_MARKS}[{''.join(map(_literal, marks))}]" for edge, marks in _MARKS_OF.items()}
    exact = flags + _write(tokens, marked, before_atom=_SKIP_MARKS)
    return Pattern(rough, on_ascii, exact, len(edges), probes)


def _probed(tokens: list[_Token]) -> list[list[_Token]]:
    """Return the branches to search for one by one, or the whole pattern if that is no quicker.

    RE2 skips ahead to plain text that starts a pattern, but not if there is a choice of such texts.
    """
    branches: list[list[_Token]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token.kind == "(") - (token.kind == ")")
        if token.kind == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(token)
    starts = [[t for t in branch[:4] if t.kind == "atom" and t.text[0] != "["] for branch in branches]
    return branches if len(branches) <= MAX_PROBES and all(len(start) == 4 for start in starts) else [tokens]


def _branch(line: str, fixed: bool) -> Iterator[_Token]:
    tokens = [_Token("atom", _literal(character)) for character in line] if fixed else list(_tokens(line))
    bar = _Token("|", "|")
    yield bar
    padded = [bar, *tokens, bar, bar]
    for before, token, after, later in zip(padded, tokens, padded[2:], padded[3:], strict=False):
        # Beside a letter only one kind of word edge can be, and for `\b` RE2 has a fast path.
        starts_word = token.text == r"\<" and after.text.isalnum() and later.kind != "repeat"
        ends_word = token.text == r"\>" and before.text.isalnum()
        yield _Token("edge", r"\b") if starts_word or ends_word else token


def _tokens(pattern: str) -> Iterator[_Token]:
    depth = 0
    for match in _TOKEN.finditer(pattern):
        text = match[0]
        if match["repeat"]:
            yield _Token("repeat", _repeat(match))
        elif match["edge"]:
            yield _Token("edge", text)
        elif match["members"] is not None:
            yield _bracket(match["members"], negated=bool(match["negated"]))
        elif text in "(|" or (text == ")" and depth):
            depth += (text == "(") - (text == ")")
            yield _Token(text, text)
        else:
            yield _atom(text)
    if depth:
        raise ValueError("unmatched (")


def _write(
    tokens: list[_Token], edges: Mapping[str, str], *, rough: bool = False, before_atom: str = ""
) -> str:
    """Return the tokens as an RE2 expression, with each anchor or word edge spelled as in `edges`."""
    groups: list[list[str]] = [[]]
    previous = "("
    for kind, text, rough_text in tokens:
        if kind == "(":
            groups.append([])
        elif kind == ")":
            inside = "".join(groups.pop())
            groups[-1].append(f"(?:{inside})")
        elif kind == "|":
            groups[-1].append(text)
        elif kind == "edge":
            groups[-1].append(edges.get(text, ""))
        elif kind == "atom":
            groups[-1].append(before_atom + (rough_text if rough and rough_text else text))
        elif previous in ("(", "|", "edge"):
            raise ValueError(f"nothing to repeat before {text}; for the character itself, write \\{text[0]}")
        else:
            # Grouped, because to RE2 `+?` is one lazy repeat and to grep it is two.
            groups[-1][-1] = f"(?:{groups[-1][-1]}){text}"
        previous = kind
    return "".join(groups[0])


def _repeat(match: re.Match[str]) -> str:
    if match["least"] is None:
        return match[0]
    least, most = int(match["least"] or 0), int(match["most"] or MAX_REPEAT)
    if match[0] == "{}" or not least <= most <= MAX_REPEAT:
        raise ValueError(f"{match[0]} is not a range within 0 to {MAX_REPEAT}")
    return f"{{{least}{match['comma']}{most if match['most'] else ''}}}"


def _atom(text: str) -> _Token:
    if text == ".":
        return _bracket("", negated=True)
    if text in ("[", "\\"):
        raise ValueError("unmatched [" if text == "[" else "trailing backslash")
    if text in (r"\w", r"\W", r"\s", r"\S", r"\d", r"\D"):
        return _bracket(_SHORTHANDS[text[1].lower()], negated=text.isupper())
    if len(text) == 2 and (text[1].isalnum() or text[1] in "`'"):
        raise ValueError(f"{text} is not supported")
    return _Token("atom", _literal(text[-1]))


def _bracket(members: str, *, negated: bool) -> _Token:
    if re.fullmatch(":[a-z]+:", members):
        raise ValueError(f"a class is written [[{members}]]")
    parsed = [_member(match) for match in _MEMBER.finditer(members)]
    few, every = "".join(few for few, _ in parsed), "".join(every for _, every in parsed)
    if negated:
        return _Token("atom", rf"[^\n{_MARKS}{every}]", rf"[^\n{_MARKS}{few}]")
    return _Token("atom", f"[{every}]", "" if few == every else rf"[{few}\x{{80}}-\x{{10ffff}}]")


def _member(match: re.Match[str]) -> tuple[str, str]:
    if match["low"] is not None:
        return (_range(match),) * 2
    if match["name"] not in _CLASSES:
        raise ValueError(f"{match[0]} is not a supported class")
    return _CLASSES[match["name"]]


def _range(match: re.Match[str]) -> str:
    low, high = match["low"], match["high"]
    if low == "-" and match.start() > 0 and match.end() < len(match.string):
        raise ValueError("in brackets, - goes first or last")
    if high is None:
        return _literal(low)
    if high < low:
        raise ValueError(f"the range {match[0]} is backwards")
    around_marks = r"\x{d7ff}\x{d804}-" if low < LINE_START < high else ""
    return f"{_literal(low)}-{around_marks}{_literal(high)}"


def _literal(character: str) -> str:
    return character if character.isascii() and character.isalnum() else f"\\x{{{ord(character):x}}}"
