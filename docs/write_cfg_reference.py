"""Writes cfg.md from the section declarations. A test fails if it is out of date."""

from pathlib import Path
from typing import Literal, get_args, get_origin

from darknet_py.cfg.keys import Key, keys_of
from darknet_py.cfg.sections import BY_NAME, Layer, Net, Section
from darknet_py.cfg.sections.base import Activation

MODULE_ORDER = ["layers", "heads", "older"]
INTRODUCTION = """\
# The cfg reference

<!-- Written by docs/write_cfg_reference.py. Edit that, or the section declarations. -->

A cfg is `[net]`, then one section per layer, numbered from 0. `#` and `;` start comments, after a
value too. Of a key that is set twice, the first counts. Negative layer numbers count back.
Section names, keys and keywords may be in any letter case, though C Darknet needs them as below.

A key that is not listed here draws a warning, or an error if it is a near miss of an unset one.
Keys marked † affect training only, so a fault in one does not stop detection. Those marked (ours)
are unknown to Darknet, which runs the model all the same. You can [add sections](plugins.md).
"""


def row(name: str, key: Key) -> str:
    default, about = key.default, key.rule.about
    if get_origin(key.type) is Literal and key.type != Activation:
        about += ": " + ", ".join(get_args(key.type))
    shown = "" if default in (None, ()) else default if isinstance(default, str) else f"{default:g}"
    return f"| `{name}`{' †' * key.rule.training} | {shown} | {about} |"


def table(keys: dict[str, Key]) -> str:
    rows = [row(name, key) for name, key in keys.items()]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) if rows else ""


def chapter(kind: type[Section]) -> list[str]:
    common = {} if kind is Net else keys_of(Layer)
    own = {name: key for name, key in keys_of(kind).items() if name not in common}
    parts = [f"## [{kind.name}]", kind.__doc__ or "", table(own)]
    notes = {
        "Also spelt": kind.aliases,
        "Accepted, with no effect:": [key for key in kind.inert.split() if key not in own],
        "Refused unless 0:": kind.unbuilt.split(),
        "Refused in training unless 0:": kind.untrained.split(),
    }
    return parts + [f"{lead} `{'`, `'.join(words)}`." for lead, words in notes.items() if words]


def reference() -> str:
    parts = [INTRODUCTION.strip(), f"Activations: {', '.join(get_args(Activation))}."]
    parts += [*chapter(Net), "## Keys of every layer", table(keys_of(Layer))]
    ours = [kind for kind in dict.fromkeys(BY_NAME.values()) if isinstance(kind.module, str)]
    ours.sort(key=lambda kind: MODULE_ORDER.index(kind.__module__.rpartition(".")[2]))
    parts += [part for kind in ours for part in chapter(kind)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("cfg.md").write_text(reference(), encoding="utf-8")
