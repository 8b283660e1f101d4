"""`Dataset`: the one place where what a user names as DATA becomes images, labels and classes."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import DarknetError, Problem, UsageError, log, report, some_of
from ..files import StrPath
from ..models.model import Model
from ..models.names import Classes, Names, former_classes
from .copies import copies_among, held_out
from .layouts.base import Layout, classes_named
from .layouts.recognise import recognise
from .split import Split

SPLITS = "train", "valid", "test"
HELD_OUT = 0.2


@dataclass(frozen=True)
class Dataset:
    """Its splits are train, valid and test. Each file is read when a job first needs it.

    >>> Dataset.of("my-export").load("valid").rows
    """

    given: Path  # as the user named it
    layout: Layout
    share: float  # held out to validate, if the layout has only training images
    seed: int = 0
    ignored: frozenset[str] = frozenset()  # splits
    _images: dict[str, list[str]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, data: AnyData, images: StrPath | None = None) -> Dataset:
        """`data` is a .data file, a data.yaml, an export's folder or its annotation file."""
        if isinstance(data, Dataset):
            return data
        layout = recognise(data, Path(images) if images else None)
        # Darknet trains on the whole list that a .data file names.
        return cls(
            Path(data), layout, 0 if layout.is_darknets and not Path(data).is_dir() else HELD_OUT
        )

    @property
    def path(self) -> Path:
        """The file that describes it, or else its folder."""
        return self.layout.path

    @property
    def classes(self) -> Classes | None:
        """None if it does not say. The names are None if it only has numbers for them."""
        return self.layout.classes

    def has(self, split: str) -> bool:
        """Whether it comes with this split, or we can make it."""
        if split == "valid" and self._held_out:
            return True
        return split not in self.ignored and self.layout.has(split)

    def to_score(self, split: str | None = None) -> tuple[str, list[Problem]]:
        """`split`, or by default valid or what stands in for it; and why its score may mislead."""
        if split not in (None, *SPLITS, "all"):
            raise UsageError(f"there is no split {split!r}: use {', '.join(SPLITS)} or all")
        chosen = split or next(filter(self.has, ("valid", "test")), "train")
        messages = []
        if not split and chosen != "valid":
            called = "training" if chosen == "train" else chosen
            messages.append(f"there is no valid list, so scores are on the {called} images")
        if chosen == "all" and self.has("train"):
            messages.append("the scores cover the training images too")
        warnings = [Problem(self.path, None, each, severity="warning") for each in messages]
        return chosen, warnings + (self._leaks(chosen) if chosen in ("valid", "test") else [])

    def images(self, split: str) -> list[str]:
        """The paths of a split's images, or with "all" of every split's."""
        if split == "all":
            splits = filter(self.has, SPLITS)
            return list(dict.fromkeys(image for each in splits for image in self.images(each)))
        if split in ("train", "valid") and (held := self._held_out):
            return [each for each in self._listed("train") if (each in held) == (split == "valid")]
        return self._listed(split)

    def read(self, split: str, detects: bool = True, total: int | None = None) -> Split:
        """A split's boxes or, unless a model `detects`, each image's class.

        The classes must lie below `total`. Warnings are left to the caller, in the result.
        """
        labels_of = self.layout.labels if detects else self.layout.class_labels
        found = Split.read(self.images(split), labels_of)
        if total is not None:
            found.require_classes(total)
        return found

    def load(self, split: str, detects: bool = True, total: int | None = None) -> Split:
        """As `read`, with the warnings logged."""
        found = self.read(split, detects, total)
        report(found.warnings)
        return found

    def require_boxes(self, split: Split) -> None:
        """There is nothing to learn from background alone."""
        if not len(split.rows):
            raise DarknetError.at(self.path, "all its label files are empty")

    def count_classes(self) -> Classes:
        """`classes` or, if it does not say, as many as its labels use."""
        return self.classes or Classes(int(self.read("all").rows[:, 0].max(initial=0)) + 1)

    def _leaks(self, split: str) -> list[Problem]:
        """A warning, if this split's images are trained on. A faulty train list stops nothing."""
        copies = []
        with suppress(DarknetError):
            if self.has("train") and not self._held_out:
                copies = copies_among(self.images(split), self.images("train"))
        if not copies:
            return []
        message = (
            f"{len(copies):,} of the {len(self.images(split)):,} images that are scored are also "
            f"training images, such as {copies[0]}"
        )
        return [Problem(self.path, None, message, "the score will be too high", "warning")]

    def in_order_of(self, model: Classes) -> Dataset:
        """Labels that carry names take the model's numbers, if it has a class for each."""
        return replace(self, layout=self.layout.renumbered(model.names)) if model.names else self

    def with_names(self, names: Names) -> tuple[Dataset, Classes]:
        """Itself in the order of the `names` that a user gave, if any, and its classes then."""
        if names is None:
            return self, self.count_classes()
        wanted = Classes.given(names, None)
        dataset = self.in_order_of(wanted)
        own = dataset.classes
        if own and own.names not in (None, wanted.names):
            missing = [name for name in own.labels if name not in wanted.labels]
            message = "its labels are numbered by its own names, which differ from those given"
            if missing and dataset.layout.carries_names:
                message = f"the class {missing[0]!r} is not in the names"
            raise DarknetError.at(self.path, message)
        return dataset, wanted

    def fitted_to(self, model: Model) -> Dataset:
        """`in_order_of` the names that were given, or lie beside the model with its stem."""
        if self.layout.carries_names:
            with suppress(DarknetError):  # they may be those of weights for other classes
                return self.in_order_of(model.own_classes)
        return self

    def classes_for(self, total: int, spare: bool = False) -> Classes:
        """Its classes, which must be the `total` of a cfg; with `spare` there may be more names."""
        return self.layout.classes_for(total, spare)

    def meet(self, model_names: list[str], detects: bool = True) -> Meeting:
        """How a model's classes meet its own: by name, or else by their places."""
        model = classes_named(model_names)
        own = self.layout.classes_or_none(model.total, not detects)
        if not (own and own.names and model.names):
            dataset = self.in_order_of(model._replace(names=model_names))
            own = dataset.classes_for(model.total, not detects)
            if dataset.layout.carries_names and own.names and not model.names:
                log.warning(
                    "the model has no names, so its classes are taken as %s", some_of(own.names)
                )
            return Meeting(dataset, own.names or model_names, np.arange(model.total), detects)
        theirs = np.array(former_classes(model, own, renamed=True))
        if theirs.max() < 0:
            message = f"it has {some_of(own.names)}, and the model has none of these classes"
            raise DarknetError.at(self.path, message, "`train --auto` teaches them to it")
        self._announce(own.names, model.names, theirs.tolist())
        numbers = np.full(model.total, -1)
        numbers[theirs[theirs >= 0]] = np.flatnonzero(theirs >= 0)
        return Meeting(self, own.names, numbers, detects)

    def _announce(self, own: list[str], model: list[str], theirs: list[int]) -> None:
        pairs = [
            (name, model[number]) for name, number in zip(own, theirs, strict=True) if number >= 0
        ]
        if renamed := [f"{b} as {a}" for a, b in pairs if a.casefold() != b.casefold()]:
            log.warning("going by their places, scoring the model's %s", some_of(renamed))
        if unknown := [name for name, number in zip(own, theirs, strict=True) if number < 0]:
            log.warning("the model has no class %s, and scores 0 there", some_of(unknown))
        elif theirs != list(range(len(model))):
            log.info("the classes of %s meet the model's by name", self.path)

    def _listed(self, split: str) -> list[str]:
        if split not in self._images:
            self._images[split] = self.layout.images(split)
        return self._images[split]

    @cached_property
    def _held_out(self) -> set[str]:
        if not self.share or any(self.layout.has(s) for s in {"valid", "test"} - self.ignored):
            return set()
        images = self._listed("train")
        held = held_out(images, self.share, self.seed)
        message = "%s has no validation images, so %d of its %d are held out, the same each time"
        if held:
            log.warning(message, self.path, len(held), len(images))
        return held


AnyData = StrPath | Dataset


class Meeting(NamedTuple):
    """A dataset as one model is scored on it."""

    dataset: Dataset
    names: list[str]  # of the classes that are scored
    numbers: NDArray[np.intp]  # for each of the model's classes, its place in `names`, or -1
    detects: bool

    def load(self, split: str) -> Split:
        """Its classes are places in `names`."""
        return self.dataset.load(split, self.detects, len(self.names))
