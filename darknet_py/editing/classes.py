"""Works out the classes of an edited model from the options that bear on them."""

from collections.abc import Sequence
from typing import NamedTuple

from ..cfg.keys import nearest
from ..errors import DarknetError, Problem
from ..weights.transfer import former_classes


class Classes(NamedTuple):
    names: list[str] | None
    former: list[int]  # each class's old number, or -1

    @classmethod
    def unchanged(cls, names: list[str] | None, count: int) -> "Classes":
        return cls(names, list(range(count)))

    def replaced(self, names: list[str] | None, count: int | None) -> "Classes":
        if names is not None and count not in (None, len(names)):
            raise DarknetError(f"got {len(names)} names for {count} classes")
        if names is None and count in (None, len(self.former)):
            return self
        count = len(names) if names is not None else count or 0
        if not 0 < count <= 1_000_000:
            raise DarknetError(f"a model needs 1 to 1,000,000 classes, not {count}")
        return Classes(names, former_classes(self.names, names, len(self.former), count))

    def cut_to(self, keep: Sequence[str]) -> "Classes":
        names = self.names or [str(number) for number in range(len(self.former))]
        chosen = list(dict.fromkeys(_number(str(name), names) for name in keep))
        return Classes([names[each] for each in chosen], [self.former[each] for each in chosen])


def _number(name: str, names: list[str]) -> int:
    if name in names:
        return names.index(name)
    if name.isdecimal() and float(name) < len(names):
        return int(name)
    meant = nearest(name, names)
    hint = (
        f"did you mean {meant}?" if meant else "give names from the model's .names file, or numbers"
    )
    raise DarknetError(Problem(None, None, f"the model has no class {name!r}", hint))
