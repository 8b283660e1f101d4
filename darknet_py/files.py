"""Reading the files that people save, and writing ours without ever damaging one."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from . import limits
from .errors import DarknetError, Problem

StrPath = str | os.PathLike[str]

BOM = "\ufeff"
# Files of a few short lines cannot tell more code pages apart than these.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "gb18030", "cp1252", "latin_1"]


class Text(NamedTuple):
    text: str
    encoding: str


@contextmanager
def blaming(path: StrPath, action: str) -> Iterator[None]:
    """Turn the system's refusal into a DarknetError that names the user's file."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        message = f"cannot {action} it: {error.strerror or error}"
        raise DarknetError(Problem(Path(path), None, message)) from None


def read_text(path: StrPath, limit: int = limits.CFG_BYTES) -> Text:
    with blaming(path, "read"), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = file.read(size + 1 if size else limit + 1) if size <= limit else b""
    if max(size, len(data)) > limit:
        message = f"the file is over the limit of {limit:,} bytes"
        raise DarknetError(Problem(Path(path), None, message, "is it the right file?"))
    return decode(data, path)


def decode(data: bytes, path: StrPath) -> Text:
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=10, preemptive_behaviour=False)
    match = min(matches, key=lambda m: "utf_8" not in m.could_be_from_charset, default=None)
    if match is None or "\0" in str(match):
        hint = "check the order of the arguments; if it is the right file, save it as UTF-8"
        raise DarknetError(
            Problem(Path(path), None, "this is not a text file, or it is damaged", hint)
        )
    encoding = "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding
    return Text(str(match), encoding)


def split_lines(text: str) -> list[str]:
    """Lines with their endings, counted as an editor counts them."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def read_lines(path: StrPath, limit: int = limits.CFG_BYTES) -> Iterator[tuple[int, str]]:
    """The number and trimmed text of each line that is not blank."""
    for number, line in enumerate(split_lines(read_text(path, limit).text), 1):
        if text := line.replace(BOM, "").strip():
            yield number, text


def folders_around(file: Path) -> list[Path]:
    """Where a relative path written inside `file` may start, the likeliest first.

    Darknet starts from the working directory, which is usually one level above the file.
    """
    own, *above = file.absolute().parents
    return [own, *above[:1], Path.cwd(), *above[1:]]


def locate(written: str, folders: Iterable[Path]) -> Path | None:
    """Find a file named by a path that may be relative, quoted or written on Windows."""
    relative = written.strip("\"'").replace("\\", "/")
    paths = (os.path.join(folder, os.path.expanduser(relative)) for folder in folders)
    return next((Path(path) for path in paths if os.path.isfile(path)), None)


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a path beside `path` to write to, and rename it over `path` if all goes well."""
    target = Path(os.path.realpath(path))
    if target.is_char_device() or Path(path).is_fifo():  # /dev/null, /dev/stdout
        yield Path(path)
        return
    draft = target.with_name(f".part-{os.urandom(4).hex()}{target.suffix}")
    with blaming(path, "write"):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_text(path: StrPath, text: str, encoding: str = "utf-8") -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode(encoding, "surrogateescape"))


def protect_inputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath | None]) -> None:
    """Refuse to write over a file that the same job reads."""
    read = {os.path.realpath(path) for path in inputs if path}
    for output in outputs:
        if output and os.path.realpath(output) in read:
            message = "this output would overwrite one of the inputs"
            raise DarknetError(Problem(Path(output), None, message, "choose another name"))


class UniqueStems:
    """Hands out a, a-2, a-3, ..., distinct also on a disk that ignores case."""

    def __init__(self) -> None:
        self.uses: Counter[str] = Counter()

    def take(self, stem: str) -> str:
        self.uses[stem.casefold()] += 1
        uses = self.uses[stem.casefold()]
        return stem if uses == 1 else self.take(f"{stem}-{uses}")


def protect_other_kinds(path: StrPath | None, suffix: str, starts: tuple[bytes, ...]) -> None:
    """An output may replace a file only of its own kind, going by the name or the first bytes."""
    if not path or not os.path.isfile(path) or Path(path).suffix.lower() == suffix:
        return
    with blaming(path, "write"), open(path, "rb") as file:
        start = file.read(16)
    if start and not start.startswith(starts):
        message = f"this output would overwrite a file that is not a {suffix} file"
        raise DarknetError(Problem(Path(path), None, message, "choose another name"))
