"""Reading the files that people save, and writing ours without ever damaging one."""

import hashlib
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from . import limits
from .errors import DarknetError, warn

StrPath = str | os.PathLike[str]

BOM = "\ufeff"
COMMENT = r"(?<!\S)[#;]"  # in files of paths, which may hold a # themselves
DRAFT = ".part-"  # starts the name of a file that is being written
RENAME_PAUSES = 0.05, 0.2, 0.75, 2  # seconds


class Text(NamedTuple):
    """A file's text, with the encoding to write it back in."""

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
        raise DarknetError.at(Path(path), message) from None


def read_text(path: StrPath, limit: int = limits.CFG_BYTES, comment: str | None = None) -> Text:
    """`comment` is the pattern that starts a comment, in which a wrong encoding does no harm."""
    with blaming(path, "read"), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        data = file.read(size + 1 if size else limit + 1) if size <= limit else b""
    if max(size, len(data)) > limit:
        message = f"the file is over the limit of {limit:,} bytes"
        raise DarknetError.at(Path(path), message, "is it the right file?")
    return decode(data, path, comment)


def decode(data: bytes, path: StrPath, comment: str | None = None) -> Text:
    """Bytes that the encoding lacks are kept as surrogates, so that they can be written back."""
    encoding = "utf-8" if data.isascii() else _detect_encoding(data)
    try:
        text = data.decode(encoding, "surrogateescape") if encoding else None
    except UnicodeError:  # UTF-16 that is cut short
        text = None
    if not encoding or text is None or "\0" in text:
        hint = "check the order of the arguments; if it is the right file, save it as UTF-8"
        message = "this is not a text file, or it is damaged"
        raise DarknetError.at(Path(path), message, hint)
    if not encoding.lower().startswith("utf"):
        _announce_encoding(text, encoding, Path(path), comment)
    return Text(text, encoding)


def _detect_encoding(data: bytes) -> str | None:
    import chardet  # its tables take 0.1 s to load

    return chardet.detect(data, max_bytes=len(data), prefer_superset=True)["encoding"]


def _announce_encoding(text: str, encoding: str, path: Path, comment: str | None) -> None:
    for number, line in enumerate(split_lines(text), 1):
        words = re.split(comment, line)[0].strip() if comment else line.strip()
        if not words.isascii():
            message = f"this file is not Unicode, and was taken to be {encoding}: {words[:60]!r}"
            hint = "if that reads wrongly, save the file as UTF-8"
            warn(path, message, hint, line=number)
            return


def split_lines(text: str) -> list[str]:
    """Lines with their endings, counted as an editor counts them."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)


def read_lines(
    path: StrPath, limit: int = limits.CFG_BYTES, comment: str | None = None
) -> Iterator[tuple[int, str]]:
    """The number and trimmed text of each line that is not blank."""
    for number, line in enumerate(split_lines(read_text(path, limit, comment).text), 1):
        if text := line.replace(BOM, "").strip():
            yield number, text


def digest_of(path: StrPath) -> bytes:
    """The SHA-256 of a file's contents."""
    with blaming(path, "read"), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def cache_folder() -> Path:
    """Where we keep downloads, compiled code and the marks of our outputs."""
    import platformdirs

    return Path(os.environ.get("DARKNET_PY_CACHE") or platformdirs.user_cache_dir("darknet_py"))


def is_stream(path: StrPath) -> bool:
    """Whether it is like /dev/null or /dev/stdout, where nothing can be overwritten."""
    with blaming(path, "write"):
        return Path(path).is_char_device() or Path(path).is_fifo()


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yield a path beside `path` to write to, and rename it over `path` if all goes well."""
    if os.path.basename(path).startswith(DRAFT) or is_stream(path):  # neither needs a draft
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f"{DRAFT}{os.urandom(4).hex()}{target.suffix}")
    with blaming(path, "write"):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch()
            yield draft
            _rename(draft, target)
        finally:
            draft.unlink(missing_ok=True)


def _rename(draft: Path, target: Path) -> None:
    """Windows refuses while either file is open, as in a viewer or a virus scanner. So wait."""
    for pause in RENAME_PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    draft.replace(target)


def write_text(path: StrPath, text: str, encoding: str = "utf-8") -> None:
    """The file appears whole or not at all, and its line endings are the text's."""
    with replacing(path) as draft:
        draft.write_bytes(text.encode(encoding, "surrogateescape"))


class UniqueStems:
    """Hands out a, a-2, a-3, ..., distinct also on a disk that ignores case."""

    def __init__(self) -> None:
        self.uses: Counter[str] = Counter()

    def take(self, stem: str) -> str:
        """The stem itself, or with a number if it is taken."""
        self.uses[stem.casefold()] += 1
        uses = self.uses[stem.casefold()]
        return stem if uses == 1 else self.take(f"{stem}-{uses}")
