"""A model's class names, and which of them meet those of another model."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..cfg.datafile import read_names
from ..errors import DarknetError, log, warn
from ..files import StrPath
from . import zoo

Names = StrPath | Sequence[str] | None  # a .names file, or the names themselves

# What training adds to a model's stem.
RUN_ENDING = re.compile(r"_(last|best|final|ema|\d+)$")


class Classes(NamedTuple):
    """`names` is None if nobody knows them. `guessed` ones are from a file that nobody named."""

    total: int
    names: list[str] | None = None
    file: Path | None = None
    guessed: bool = False

    @classmethod
    def given(
        cls, names: StrPath | Sequence[str], total: int | None, spare: bool = False
    ) -> Classes:
        """The names that the user gave: `total` of them, or with `spare` at least as many."""
        if isinstance(names, str | os.PathLike):
            file = zoo.bundled_names(names)
            listed = read_names(file, total, spare=spare)
            return cls(len(listed), listed, file)
        if isinstance(names, Mapping):  # from number to name, as Ultralytics gives them
            names = [name for _, name in sorted(names.items(), key=lambda item: int(item[0]))]
        listed = [str(name) for name in names]
        if total not in (None, len(listed)):
            raise DarknetError(f"got {len(listed)} names for a model of {total} classes")
        if unfit := [name for name in listed if not name.strip() or re.search("[\r\n]", name)]:
            raise DarknetError(f"a class name must be one line of text, not {unfit[0]!r}")
        return cls(len(listed), listed)

    @property
    def labels(self) -> list[str]:
        """What to call the classes: their names, or else their numbers."""
        return self.names or [str(number) for number in range(self.total)]


def own_classes(weights: Path | None, cfg: Path | None, total: int, spare: bool) -> Classes:
    """The names in the file with the model's stem, or else COCO's for official weights."""
    stems = [weights.with_suffix("")] if weights else []
    if weights and (ending := RUN_ENDING.search(weights.stem)):
        run = weights.parent / weights.stem[: ending.start()]
        # A number may as well be a size or a version, unless a run lies here.
        stems += [run] if not ending[1].isdecimal() or Path(f"{run}_last.weights").exists() else []
    stems += [cfg.with_suffix("")] if cfg else []
    for stem in stems:
        if (own := Path(f"{stem}.names")).is_file():
            return Classes.given(own, total, spare)
    if total == 80 and weights and weights.stem in zoo.MODELS:
        return Classes.given(zoo.bundled("data/coco.names"), total)
    return Classes(total)


def guess_classes(beside: list[Path], total: int) -> Classes:
    """The names in a file beside these that has no rival and belongs to no other model."""
    for file in beside:
        found = list(file.parent.glob("[!.]*.names"))
        namesakes = [each for each in found if file.stem.startswith(each.stem)]
        unclaimed = [each for each in found if not each.with_suffix(".weights").exists()]
        if len(candidates := namesakes or unclaimed) == 1:
            if names_in(candidates[0], total):
                return guessed(candidates[0], total)
            log.warning("%s does not fit this model, so it is not used", candidates[0])
            break
    return Classes(total)


def names_in(file: Path, total: int) -> list[str] | None:
    """None unless the file is there and holds `total` names."""
    with suppress(DarknetError):
        return read_names(file, total)
    return None


def guessed(file: Path, total: int) -> Classes:
    """The names in a file that the user did not name."""
    classes = Classes.given(file, total)._replace(guessed=True)
    message = "taking the model's class names from this file, which is only a guess"
    hint = "to be sure, give the names, or keep them in a .names file with the model's stem"
    warn(file, message, hint)
    return classes


def former_classes(old: Classes, new: Classes, *, renamed: bool = False) -> list[int]:
    """For each new class, its old number, or -1 if it has learnt nothing.

    Classes meet by name. With `renamed`, one whose name is new keeps its place, if that is free.
    """
    same_total = old.total == new.total
    in_place = list(range(new.total)) if same_total else [-1] * new.total
    if not (old.names and new.names) or old.names == new.names:
        return in_place
    numbers = {name.casefold(): number for number, name in reversed(list(enumerate(old.names)))}
    by_name = [numbers.get(name.casefold(), -1) for name in new.names]
    taken = set(by_name) - {-1}
    if same_total and len(taken) < old.total and (old.guessed or new.guessed):
        log.warning("the names differ, but a guess drops no class: each stays in its place")
        return in_place
    if same_total and renamed:
        return [n if was < 0 and n not in taken else was for n, was in enumerate(by_name)]
    return by_name
