"""`.data` and `.names` files."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import DarknetError, Problem, report, some_of
from ..files import COMMENT, StrPath, read_lines, write_text
from ..paths import start_of, tidy
from .datayaml import DataYaml, is_yaml
from .keys import nearest
from .syntax import Line, line_parser

_parse_line = line_parser(COMMENT)
KEYS = [
    "classes", "train", "valid", "names", "labels", "backup", "results", "eval", "difficult",
    "top", "map", "test", "leaves", "saveweights", "savelast", "topk_data",
]  # fmt: skip
ALIASES = {"val": "valid", "validation": "valid"}  # CVAT writes the name of the user's subset


@dataclass(frozen=True)
class DataFile:
    """A fault in a key stops only the jobs that ask for that key."""

    path: Path
    lines: dict[str, Line]
    mistyped: dict[str, Problem]  # by the key that was meant

    @classmethod
    def read(cls, path: StrPath) -> DataFile:
        """Lines that set nothing draw a warning."""
        file = cls(Path(path), {}, {})
        warnings = []
        for number, text in read_lines(path, comment=COMMENT):
            if text.startswith("["):
                hint = "the .data file comes first, then the cfg"
                raise DarknetError.at(
                    file.path, "this is a cfg, not a .data file", hint, line=number
                )
            if message := file._take(number, text):
                warnings.append(Problem(file.path, number, message, severity="warning"))
        report(warnings)
        return file

    def _take(self, number: int, text: str) -> str | None:
        """Note one line, and return a warning if it draws one."""
        found = _parse_line(text)
        if "stray" in found:
            message = f"expected key = value: {text[:60]}"
            self.mistyped[re.split(r"\W", text)[0].lower()] = Problem(self.path, number, message)
            return message
        key = found.key.strip().lower()
        key = ALIASES.get(key, key)
        if key in self.lines:
            return f"{key} is set twice, and line {self.lines[key].number} counts"
        if key in KEYS:
            if value := text[found.locn_start : found.locn_end].strip().strip("\"'"):
                self.lines[key] = Line(number, key=key, value=value)
            return None
        if meant := "valid" if key.startswith("val") else nearest(key, KEYS):
            hint = f"did you mean {meant}?"
            self.mistyped[meant] = Problem(self.path, number, f"unknown key {key}", hint)
        return f"the key {key} is ignored" if key else None

    def has(self, key: str) -> bool:
        """Raises if a line was meant to set the key, and does not."""
        if key in self.mistyped and key not in self.lines:
            raise DarknetError(self.mistyped[key])
        return key in self.lines

    def text(self, key: str, default: str) -> str:
        """A key's value, with / for any backslash."""
        return self.lines[key].value.replace("\\", "/") if self.has(key) else default

    def count(self, key: str) -> int | None:
        """A key's whole number, or None if it is not set."""
        if not self.has(key):
            return None
        value = self.lines[key].value
        if not value.isdecimal() or len(value) > 9:
            raise DarknetError(self.problem(key, f"{key} = {value} is not a whole number"))
        return int(value)

    def file(self, key: str) -> Path:
        """The file or folder that a key names."""
        if not self.has(key):
            raise DarknetError(self.problem(key, f"it has no '{key} =' line"))
        written = tidy(self.lines[key].value)
        found = start_of([written], self.path).locate(written)
        if not os.path.exists(found):
            hint = "looked beside this file, in the folders above it and in the working directory"
            raise DarknetError(self.problem(key, f"found no file {self.lines[key].value}", hint))
        return Path(found)

    @property
    def names(self) -> Path | None:
        """The file of class names, if it gives one."""
        key = next((key for key in ("names", "labels") if key in self.lines), "names")
        return self.file(key) if self.has(key) else None

    def problem(self, key: str, message: str, hint: str = "") -> Problem:
        """One at the key's line."""
        return Problem(
            self.path, self.lines[key].number if key in self.lines else None, message, hint
        )


def read_names(path: StrPath, classes: int | None = None, *, spare: bool = False) -> list[str]:
    """Class names: exactly `classes` of them, or with `spare` at least as many.

    The file has one on each line, or is a data.yaml.
    """
    lines = dict(enumerate(DataYaml.read(path).names, 1) if is_yaml(path) else read_lines(path))
    names = list(lines.values())
    settings = any(re.match(r"(?i)(classes|names|labels|train|valid)\s*=", name) for name in names)
    in_one_line = classes != 1 and len(names) == 1 and "," in names[0]
    if (settings or in_one_line) and not is_yaml(path):
        message = "this is not a .names file, which has one class name on each line"
        raise DarknetError.at(Path(path), message, line=min(lines))
    if classes is None or len(names) == classes or (spare and len(names) > classes):
        return names[:classes]
    if max(lines, default=0) == classes:  # the blank lines stand for classes without a name
        return [lines.get(number + 1, str(number)) for number in range(classes)]
    message = f"it has {len(names)} names, but the model has {classes} classes"
    raise DarknetError.at(Path(path), message, "give one name per line and class")


def write_names(path: StrPath, names: list[str]) -> None:
    """One on each line, in UTF-8."""
    write_text(path, "".join(f"{name}\n" for name in names))


def class_numbers(wanted: Iterable[str | int] | str, names: Sequence[str]) -> list[int]:
    """Of classes that are given by name, in any letter case, or by number."""
    numbers: list[int] = []
    for each in map(str, [wanted] if isinstance(wanted, str) else wanted):
        exact = [number for number, name in enumerate(names) if name == each]
        alike = [n for n, name in enumerate(names) if name.casefold() == each.casefold()]
        counted = [int(each)] if each.isdecimal() and float(each) < len(names) else []
        if not (found := exact or alike or counted):
            meant = nearest(each, list(names))
            hint = f"did you mean {meant}?" if meant else f"its classes include {some_of(names)}"
            raise DarknetError(f"the model has no class '{each}'", hint=hint)
        numbers += found
    return list(dict.fromkeys(numbers))
