"""`.data` and `.names` files."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import DarknetError, Problem, report
from ..files import COMMENT, StrPath, folders_around, locate, read_lines, write_text
from .keys import nearest
from .syntax import Line, line_parser

_parse_line = line_parser(COMMENT)
KEYS = [
    "classes", "train", "valid", "names", "labels", "backup", "results", "eval", "difficult",
    "top", "map", "test", "leaves", "saveweights", "savelast", "topk_data",
]  # fmt: skip


@dataclass(frozen=True)
class DataFile:
    path: Path
    lines: dict[str, Line]

    @classmethod
    def read(cls, path: StrPath) -> "DataFile":
        lines: dict[str, Line] = {}
        problems, near_misses = [], {}
        for number, text in read_lines(path, comment=COMMENT):
            found = _parse_line(text)
            key = found.key.strip().lower()
            if text.startswith("["):
                hint = "the .data file comes first, then the cfg"
                raise DarknetError(
                    Problem(Path(path), number, "this is a cfg, not a .data file", hint)
                )
            if "stray" in found:
                problems.append(Problem(Path(path), number, f"expected key = value: {text[:60]}"))
            elif key in lines:
                message = f"{key} is set twice, and line {lines[key].number} counts"
                problems.append(Problem(Path(path), number, message, severity="warning"))
            elif key in KEYS:
                if value := text[found.locn_start : found.locn_end].strip().strip("\"'"):
                    lines[key] = Line(number, key=key, value=value)
            elif meant := "valid" if key.startswith("val") else nearest(key, KEYS):
                near_misses[meant] = Problem(
                    Path(path), number, f"unknown key {key}", f"did you mean {meant}?"
                )
            elif key:
                message = f"the key {key} is ignored"
                problems.append(Problem(Path(path), number, message, severity="warning"))
        for meant, problem in near_misses.items():  # beside the real key, one changes nothing
            problems.append(replace(problem, severity="warning") if meant in lines else problem)
        report(problems)
        return cls(Path(path), lines)

    def text(self, key: str, default: str) -> str:
        return self.lines[key].value.replace("\\", "/") if key in self.lines else default

    def count(self, key: str) -> int | None:
        if key not in self.lines:
            return None
        value = self.lines[key].value
        if not value.isdecimal() or len(value) > 9:
            raise self._error(key, f"{key} = {value} is not a whole number")
        return int(value)

    def file(self, key: str) -> Path:
        if key not in self.lines:
            raise self._error(key, f"it has no '{key} =' line")
        found = locate(self.lines[key].value, folders_around(self.path))
        if found is None:
            hint = "looked beside this file, in the folders above it and in the working directory"
            raise self._error(key, f"found no file {self.lines[key].value}", hint)
        return found

    @property
    def names(self) -> Path | None:
        key = next((key for key in ("names", "labels") if key in self.lines), None)
        return self.file(key) if key else None

    @property
    def validation_split(self) -> str:
        return "valid" if "valid" in self.lines else "train"

    def require_classes(self, classes: int) -> None:
        if self.count("classes") not in (None, classes):
            message = f"classes = {self.count('classes')}, but the model has {classes} classes"
            hint = "`darknet-py edit CFG --names FILE` adapts a cfg to a dataset's classes"
            raise self._error("classes", message, hint)

    def class_names(self, own: list[str], *, spare: bool = False) -> list[str]:
        """The dataset's names, or else the model's `own`, which must not be them reordered."""
        self.require_classes(len(own))
        names = read_names(self.names, len(own), spare=spare) if self.names else own
        if names != own and sorted(names) == sorted(own):
            hint = f"`darknet-py edit CFG --weights W --names {self.names}` reorders the model's"
            raise self._error("names", "the model has these classes in another order", hint)
        return names

    def _error(self, key: str, message: str, hint: str = "") -> DarknetError:
        line = self.lines[key].number if key in self.lines else None
        return DarknetError(Problem(self.path, line, message, hint))


def read_names(path: StrPath, classes: int | None = None, *, spare: bool = False) -> list[str]:
    """Class names, one per line: exactly `classes` of them, or with `spare` at least as many."""
    lines = dict(read_lines(path))
    names = list(lines.values())
    settings = any(re.match(r"(?i)(classes|names|labels|train|valid)\s*=", name) for name in names)
    in_one_line = classes != 1 and len(names) == 1 and "," in names[0]
    if settings or in_one_line:
        message = "this is not a .names file, which has one class name on each line"
        raise DarknetError(Problem(Path(path), min(lines), message))
    if classes is None or len(names) == classes or (spare and len(names) > classes):
        return names[:classes]
    if max(lines, default=0) == classes:  # the blank lines stand for classes without a name
        return [lines.get(number + 1, str(number)) for number in range(classes)]
    message = f"it has {len(names)} names, but the model has {classes} classes"
    raise DarknetError(Problem(Path(path), None, message, "give one name per line and class"))


def write_names(path: StrPath, names: list[str]) -> None:
    write_text(path, "".join(f"{name}\n" for name in names))
