"""The class hierarchy of YOLO9000 and of `[softmax] tree=`."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from ..errors import DarknetError
from ..files import read_lines


@dataclass(frozen=True)
class Tree:
    """Each class's parent, which comes before it."""

    parents: tuple[int, ...]  # -1 for a root

    @classmethod
    def read(cls, path: Path) -> Tree:
        """Each line has a name, and its parent's number."""
        parents: list[int] = []
        for number, line in read_lines(path):
            parent = line.split()[-1]
            if parent != "-1" and not (parent.isdecimal() and float(parent) < len(parents)):
                message = "expected a name, then -1 or the number of an earlier class"
                raise DarknetError.at(path, message, line=number)
            parents.append(int(parent))
        return cls(tuple(parents))

    @property
    def groups(self) -> list[int]:
        """For each class, the number of its softmax group: a run of classes with one parent."""
        return [number for number, (_, run) in enumerate(groupby(self.parents)) for _ in run]
