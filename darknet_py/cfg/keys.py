"""From a block's text to its section, so that no key is misread or silently ignored."""

import math
import re
from collections.abc import Hashable
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, cast, get_args, get_origin

from ..errors import DarknetError, Problem, Severity
from ..extras import load_installed_plugins
from ..paths import folders_around, locate
from .sections.base import OWN_ACTIVATIONS, Activation, Fault, Rule, Section
from .syntax import Block, Line
from .tree import Tree

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


class Key(NamedTuple):
    """A declared key. `field` is its name in the section's class."""

    field: str
    type: Any
    default: Any
    rule: Rule


def keys_of(kind: type[Section]) -> dict[str, Key]:
    """By their names in a cfg."""
    return _declared_keys(cast(Hashable, kind))


@cache
def _declared_keys(kind: Any) -> dict[str, Key]:
    keys = {}
    for field in fields(kind):
        name = field.name.rstrip("_")  # `from` is a Python keyword
        keys[name] = Key(
            field.name, without_none(field.type), field.default, field.metadata["rule"]
        )
    return keys


def without_none(stated: Any) -> Any:
    """The type that a key's value has when it is given."""
    options = get_args(stated) if isinstance(stated, UnionType) else [stated]
    return next((each for each in options if each is not NoneType), stated)


def nearest(word: str, known: list[str]) -> str | None:
    """The known word that `word` is a misspelling of, if any."""
    folded = {each.lower(): each for each in known}
    close = get_close_matches(word.lower()[:100], folded, n=1, cutoff=0.75)
    return folded[close[0]] if close else None


def misspelt(name: str, known: list[str]) -> str | None:
    """As `nearest`, but h_swish is another activation, not a misspelt swish."""
    meant = nearest(name, known)
    return None if meant and meant in name and len(name) > len(meant) + 1 else meant


def read_section[S: Section](
    kind: type[S], block: Block, path: Path | None
) -> tuple[S, list[Problem]]:
    """The section, with defaults in place of faulty values, and all that is wrong with it."""
    keys = keys_of(kind)
    values = {}
    faults: list[tuple[int, Fault]] = []
    for line in block.lines:
        try:
            if line.key in keys and line is block.find(line.key):
                remarks: list[Fault] = []
                values[keys[line.key].field] = _read_value(line, keys[line.key], path, remarks)
                faults += [(line.number, remark) for remark in remarks]
            else:
                _check_unread(kind, block, line)
        except Fault as fault:
            faults.append((line.number, fault))
    section = kind(**values)
    # A default that stands in for a faulty value must not cause more complaints.
    found = {fault.severity for _, fault in faults} - {"warning"}
    if "error" not in found:
        faults += [(block.line_of(f.key), f) for f in section.faults() if f.severity not in found]
    return section, [Problem(path, line, f.message, f.hint, f.severity) for line, f in faults]


def _severity(key: Key) -> Severity:
    return "training error" if key.rule.training else "error"


def _check_unread(kind: type[Section], block: Block, line: Line) -> None:
    """Raise a Fault for a line that sets nothing, unless it is known to be harmless."""
    keys = keys_of(kind)
    name = line.key
    if name is None:
        text = line.value[:60]
        word = re.split(r"[^\w]", line.value)[0]
        if text.startswith("["):
            raise Fault(None, f"the header '{text}' lacks its ]")
        if re.fullmatch(r"[-\d\s.,]*\d[-\d\s.,]*", line.value):
            raise Fault(None, f"'{text}' belongs to no key", "a list must stay on one line")
        if word in keys:
            raise Fault(None, f"'{text}' has no =", f"write {word}=VALUE", _severity(keys[word]))
        raise Fault(None, f"'{text}' is ignored", "start comments with #", "warning")
    if name in kind.inert.split():
        return
    if not line.value:
        raise Fault(name, f"{name}= has no value, so it is ignored", severity="warning")
    if name in keys:
        first = block.line_of(name)
        message = f"{name} is set twice, and line {first} counts"
        raise Fault(name, message, "remove the duplicate", "warning")
    if name in f"{kind.unbuilt} {kind.untrained}".split():
        if line.value.strip("0.") == "":
            return
        severity: Severity = "error" if name in kind.unbuilt.split() else "training error"
        raise Fault(name, f"{name}={line.value} is not supported", "remove it", severity)
    meant = nearest(name, list(keys))
    if meant and not block.find(meant):  # beside the real key, a near miss changes nothing
        message = f"[{kind.name}] has no key {name}"
        raise Fault(name, message, f"did you mean {meant}?", _severity(keys[meant]))
    raise Fault(name, f"[{kind.name}] has no key {name}, so it is ignored", severity="warning")


def _read_value(line: Line, key: Key, path: Path | None, remarks: list[Fault]) -> Any:
    def fault(reason: str, hint: str = "", severity: Severity | None = None) -> Fault:
        text = line.value if len(line.value) <= 60 else f"{line.value[:57]}..."
        return Fault(line.key, f"{line.key}={text} {reason}", hint, severity or _severity(key))

    def number(text: str, kind: type) -> Any:
        if not NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
            comma = re.fullmatch(r"-?\d*,\d+", text)
            hint = "use a decimal point, and no commas between digits" if comma else ""
            raise fault("is not a number" if text == line.value else f"holds '{text}'", hint)
        if kind is not float and "e" in text.lower():
            raise fault("is not read as meant by Darknet", f"write {value:.0f}")
        if kind is not float and value != int(value):
            remarks.append(fault(f"is cut to the whole number {int(value)}", "", "warning"))
            value = int(value)
        if value < key.rule.least:
            raise fault(f"must be at least {key.rule.least:g}")
        if value > key.rule.most:
            raise fault(f"must be at most {key.rule.most:g}")
        return kind(value)

    if get_origin(key.type) is Literal:
        choices = list(get_args(key.type))
        otherwise = ""
        if key.type == Activation and line.value.lower() not in choices:
            load_installed_plugins()
            choices += OWN_ACTIVATIONS
            otherwise = "; or declare your own, as docs/plugins.md shows"
        for choice in choices:
            if line.value.lower() == choice.lower():
                return choice
        meant = misspelt(line.value.lower(), choices)
        hint = f"did you mean {meant}?" if meant else f"use {', '.join(choices)}{otherwise}"
        raise fault("is unknown", hint)
    if key.type is str:
        return line.value
    if get_origin(key.type) is tuple:
        items = re.split(r"\s*,\s*|\s+", re.sub(r"-\s+", "-", line.value.rstrip(", \t")))
        if re.search(r"\d\s+[-\d.]", line.value):
            remarks.append(fault("lacks a comma", "Darknet would misread it: add one", "warning"))
        return tuple(number(item, get_args(key.type)[0]) for item in items)
    if key.type is Tree:
        folders = folders_around((path or Path("cfg")).absolute().parent)
        found = locate(line.value, folders) or locate(Path(line.value).name, folders[:1])
        if not found:
            raise fault("was not found", "put the file beside the cfg", "prediction error")
        try:
            return Tree.read(found)
        except DarknetError as error:
            raise fault("cannot be used", str(error), "prediction error") from None
    return number(line.value, key.type)
