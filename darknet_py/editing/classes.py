"""Works out the classes of an edited model from the options that bear on them."""

from collections.abc import Sequence

from ..cfg.keys import nearest
from ..errors import DarknetError, Problem
from ..models.names import Classes, Names, former_classes


def edited_classes(
    old: Classes, names: Names, total: int | None, keep: Sequence[str]
) -> tuple[Classes, list[int]]:
    """The new classes, and the old number of each, or -1."""
    new = old
    if names is not None:
        new = Classes.given(names, total)
    elif total is not None and total != old.total:
        new = Classes(total)
    if not 0 < new.total <= 1_000_000:
        raise DarknetError(f"a model needs 1 to 1,000,000 classes, not {new.total}")
    former = former_classes(old, new)
    if not keep:
        return new, former
    labels = new.labels
    chosen = list(dict.fromkeys(_number(str(name), labels) for name in keep))
    kept = new._replace(total=len(chosen), names=[labels[each] for each in chosen])
    return kept, [former[each] for each in chosen]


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
