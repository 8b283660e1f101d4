"""Text to `Cfg` and back, losing nothing. What the words mean is left to `sections`."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import pyparsing as pp

from ..errors import DarknetError
from ..files import BOM, StrPath, read_text, split_lines, write_text

ORDER = "the order is any .data file, then the cfg, then the weights"


def line_parser(comment: str) -> Callable[[str], pp.ParseResults]:
    """For a line of a cfg or .data file, given the pattern that starts a comment after a value."""
    header = pp.Suppress("[") + pp.Regex(r"[^\]]*")("section") + pp.Suppress("]")
    value = pp.Located(pp.Regex(rf"(?:(?!\s*(?:{comment}|$)).)*"))
    setting = pp.Regex(r"[^=＝#;\[]+")("key") + pp.Char("=＝").suppress() + value
    remark = pp.Regex(r"(#|;|//).*")
    stray = pp.Regex(r".+")("stray").parse_with_tabs()
    forms = [each.parse_with_tabs() for each in (remark, header, setting)]

    def parse(line: str) -> pp.ParseResults:
        # pyparsing's `|` keeps the errors of failed forms in a cycle. Through their tracebacks
        # that keeps every caller's variables alive, a model's weights among them.
        for form in forms:
            with suppress(pp.ParseException):
                return form.parse_string(line)
        return stray.parse_string(line)

    return parse


CFG_COMMENT = r"#|＃|(?<!\S)(?:;|//)|;\s*$"
_parse_cfg_line = line_parser(CFG_COMMENT)
CAPITALS = {word.lower(): word for word in ("Gaussian_yolo", "B1", "B2", "workspace_size_limit_MB")}


class Line(NamedTuple):
    """A header, a setting, or stray text that is neither."""

    number: int
    section: str | None = None
    key: str | None = None
    value: str = ""
    span: tuple[int, int] = (0, 0)  # where the value stands in the line
    other_case: bool = False  # the section or key is not in the letter case that Darknet needs


@lru_cache(maxsize=4096)  # most lines of a cfg stand in it many times
def _parse_line(text: str) -> Line | None:
    body = text.rstrip()
    indent = len(body) - len(body.lstrip().lstrip(BOM))
    if not body[indent:].strip():
        return None
    found = _parse_cfg_line(body[indent:])
    if "key" in found:
        span = indent + found.locn_start, indent + found.locn_end
        key = "".join(_plain(found.key).split())
        return Line(0, None, _spelt(key), _plain(body[slice(*span)]), span, key != _spelt(key))
    if "stray" in found:
        return Line(0, value=_plain(found.stray))
    if not body[indent:].startswith("["):
        return None
    name = _plain(found.section)
    return Line(0, section=_spelt(name), other_case=name != _spelt(name))


def _spelt(word: str) -> str:
    """A section's name or a key, in Darknet's letter case."""
    return CAPITALS.get(word.lower(), word.lower())


def _plain(text: str) -> str:
    """Full-width digits and commas, and no-break spaces, as their ASCII selves."""
    return unicodedata.normalize("NFKC", text).strip()


@dataclass
class Block:
    """One `[section]` and the lines under it."""

    name: str
    line: int
    lines: list[Line] = field(default_factory=list)

    def find(self, key: str | None) -> Line | None:
        """The line that sets `key`. Of several, the first that Darknet would read counts."""
        setting = (line for line in self.lines if key and line.key == key and line.value)
        return min(setting, key=lambda line: line.other_case, default=None)

    def line_of(self, key: str | None) -> int:
        """The number of the line that sets `key`, or else of the header."""
        found = self.find(key)
        return found.number if found else self.line

    def values(self) -> dict[str, str]:
        """The text of each key that is set."""
        return {
            line.key: line.value for line in self.lines if line.key and line is self.find(line.key)
        }


@dataclass(frozen=True)
class Cfg:
    """A cfg file as it was written. `str(cfg)` gives its text back.

    >>> Cfg.read("my.cfg").with_values({0: {"width": 608}}).write("wider.cfg")
    """

    text: str = field(repr=False)
    path: Path | None = None
    encoding: str = "utf-8"
    edited: bool = field(default=False, compare=False)  # it is no longer the file at `path`

    @classmethod
    def read(cls, path: StrPath) -> Cfg:
        """The file may have any encoding and any line endings."""
        if Path(path).suffix in (".weights", ".data"):
            raise DarknetError.at(Path(path), "expected a cfg here", ORDER)
        text, encoding = read_text(path, comment=CFG_COMMENT)
        return cls(text, Path(path), encoding)

    def write(self, path: StrPath) -> None:
        """In the encoding that it was read in. It replaces what is there."""
        write_text(path, self.text, self.encoding)

    def __str__(self) -> str:
        return self.text

    @property
    def stem(self) -> str:
        """What files made from this cfg are named after."""
        return self.path.stem if self.path else "model"

    @cached_property
    def lines(self) -> list[Line]:
        """Every line that is neither blank nor a comment."""
        parsed = enumerate(map(_parse_line, split_lines(self.text)), 1)
        return [line._replace(number=number) for number, line in parsed if line]

    @cached_property
    def blocks(self) -> list[Block]:
        """`[net]`, then one block per layer: layer i is block i + 1."""
        blocks: list[Block] = []
        for line in self.lines:
            if line.section is not None:
                blocks.append(Block(line.section, line.number))
            elif blocks:
                blocks[-1].lines.append(line)
        return blocks

    def with_values(self, changes: Mapping[int, Mapping[str, object]]) -> Cfg:
        """Set keys, given by block number. A new key goes at the end of its block."""
        rows = split_lines(self.text)
        for number, values in changes.items():
            block = self.blocks[number]
            for line in block.lines:
                if line.key and line.key in values:
                    row, (start, end) = rows[line.number - 1], line.span
                    rows[line.number - 1] = f"{row[:start]}{values[line.key]}{row[end:]}"
            last = block.lines[-1].number if block.lines else block.line
            present = {line.key for line in block.lines}
            for key, value in values.items():
                if key not in present:
                    rows[last - 1] = self._ended(rows[last - 1]) + self._ended(f"{key}={value}")
        return replace(self, text="".join(rows), edited=True)

    def with_appended(self, text: str) -> Cfg:
        """With more text at the end, in the cfg's own line endings."""
        longer = self._ended(self.text) + text.replace("\n", self._newline)
        return replace(self, text=longer, edited=True)

    @property
    def _newline(self) -> str:
        first = re.search(r"\r\n|\r|\n", self.text)
        return first[0] if first else "\n"

    def _ended(self, text: str) -> str:
        return text if text.endswith(("\n", "\r")) else text + self._newline
