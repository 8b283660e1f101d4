"""A run's folder: its files, and the state that resuming needs."""

import io
import os
import pickle
import re
import zipfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch

from ..cfg.datafile import read_names, write_names
from ..cfg.syntax import Cfg
from ..errors import DarknetError, Problem
from ..files import blaming, replacing

STATE_FORMAT = 1
ENDINGS = r"_(?:(?:last|best|final|ema|(\d+))\.weights|resume\.pt|chart\.png|log\.csv|events)"


@dataclass
class History:
    seed: int
    iteration: int = 0
    loss: float = 0.0  # a running mean
    losses: list[list[float]] = field(default_factory=list)  # iteration, loss, rate
    scores: list[list[float]] = field(default_factory=list)  # iteration, score

    @property
    def best(self) -> float | None:
        return max((score for _, score in self.scores), default=None)


@dataclass(frozen=True)
class Run:
    """Files are named after the cfg, so that several networks can share a folder."""

    folder: Path
    stem: str

    @classmethod
    def numbered(cls, stem: str, *, resume: bool) -> "Run":
        """runs/STEM, runs/STEM-2, ...: the first that is free; to resume, the one before."""
        last = None
        for number in count(1):
            run = cls(Path("runs", f"{stem}-{number}" if number > 1 else stem), stem)
            if not run.folder.exists():
                break
            last = run
        return last if resume and last else run

    def file(self, ending: str) -> Path:
        return self.folder / f"{self.stem}{ending}"

    def weights(self, tag: str | int) -> Path:
        return self.file(f"_{tag}.weights")

    @property
    def state(self) -> Path:
        return self.file("_resume.pt")

    def results(self, after: int = 0) -> list[Path]:
        """The files that a run of this name wrote, but not numbered weights up to `after`."""
        with blaming(self.folder, "read"):
            files = sorted(self.folder.iterdir()) if self.folder.exists() else []
        ours = re.escape(self.stem) + ENDINGS
        found = ((file, re.fullmatch(ours, file.name)) for file in files)
        return [file for file, match in found if match and int(match[1] or after + 1) > after]

    def require_unused(self) -> None:
        if self.results():
            message = f"it already holds a run of {self.stem}"
            hint = "continue it with --resume, or choose another --out"
            raise DarknetError(Problem(self.folder, None, message, hint))

    def set_aside(self, after: int) -> Path:
        """Move an earlier run into a folder of its own, which is returned."""
        aside = next(p for n in count(1) if not (p := self.file(f"-earlier-{n}")).exists())
        with blaming(aside, "write"):
            aside.mkdir()
            for file in self.results(after):
                file.rename(aside / file.name)
            for copy in filter(os.path.isfile, [self.file(".cfg"), self.file(".names")]):
                (aside / copy.name).write_bytes(copy.read_bytes())
        return aside

    def describe(self, cfg: Cfg, names: list[str], *, overwrite: bool) -> None:
        """Put the cfg and names beside the weights, unless they are there already."""
        cfg_copy, names_copy = self.file(".cfg"), self.file(".names")
        same = {
            cfg_copy: cfg_copy.is_file() and Cfg.read(cfg_copy).text == cfg.text,
            names_copy: names_copy.is_file() and read_names(names_copy) == names,
        }
        for path in same:
            if path.exists() and not same[path] and not overwrite:
                raise DarknetError(
                    Problem(path, None, "the run would overwrite it", "choose another --out")
                )
        if not same[cfg_copy]:
            cfg.write(cfg_copy)
        if not same[names_copy]:
            write_names(names_copy, names)

    def save_state(self, history: History, learner: dict[str, Any]) -> None:
        contents = io.BytesIO()  # torch's own file writer turns a full disk into a RuntimeError
        torch.save({"format": STATE_FORMAT, "history": vars(history), **learner}, contents)
        with replacing(self.state) as draft, open(draft, "wb") as file:
            file.write(contents.getbuffer())
            file.flush()
            os.fsync(file.fileno())  # hours of work must survive a power cut

    def load_state(self) -> tuple[History, dict[str, Any]]:
        with blaming(self.state, "read"):
            self.state.open("rb").close()
        try:
            with zipfile.ZipFile(self.state) as archive:  # torch does not verify its checksums
                if archive.testzip():
                    raise zipfile.BadZipFile
            state = torch.load(self.state, map_location="cpu", weights_only=True)
            if state["format"] > STATE_FORMAT:
                message = f"it has format {state['format']}, which needs a newer darknet_py"
                raise DarknetError(Problem(self.state, None, message))
            return History(**state["history"]), state
        except (
            OSError,
            RuntimeError,
            LookupError,
            TypeError,
            pickle.UnpicklingError,
            zipfile.BadZipFile,
        ):
            hint = f"start a new run from {self.weights('last')}"
            raise DarknetError(Problem(self.state, None, "it is damaged", hint)) from None
