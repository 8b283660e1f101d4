"""A run's folder: its files, and the state that resuming needs."""

import io
import os
import pickle
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import filelock
import torch

from ..cfg.datafile import write_names
from ..cfg.resolve import resolve
from ..cfg.syntax import Cfg
from ..errors import DarknetError, Problem
from ..files import blaming, read_lines, replacing
from ..models.names import Classes, names_in
from ..outputs import disown
from .job import Job

STATE_FORMAT = 2
DAMAGE = OSError, RuntimeError, LookupError, TypeError, pickle.UnpicklingError, zipfile.BadZipFile
ENDINGS = (
    r"_(?:(?:last|best|final|ema|(\d+))\.weights"
    r"|resume\.pt|chart\.png|report\.html|log\.csv|events)"
)


@dataclass
class History:
    """What a run is of, and how it has gone."""

    seed: int
    cfg: str  # its text
    names: list[str]
    conditions: str  # that the scores hold under: see `conditions_of`
    iteration: int = 0
    loss: float = 0.0  # a running mean
    losses: list[list[float]] = field(default_factory=list)  # iteration, loss, rate
    scores: list[list[float]] = field(default_factory=list)  # iteration, score

    @property
    def best(self) -> float | None:
        """The highest score so far."""
        return max((score for _, score in self.scores), default=None)


def conditions_of(job: Job, iou: float) -> str:
    """All that a score depends on, beside the network and its weights."""
    net = job.graph.net
    return repr((job.train.fingerprint(), job.valid.fingerprint(), net.shape, net.letter_box, iou))


@dataclass(frozen=True)
class Run:
    """Files are named after the cfg, so that several networks can share a folder."""

    folder: Path
    stem: str

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock if this process dies."""
        lock = filelock.FileLock(self.folder / f".{self.stem}.lock")
        with blaming(self.folder, "write"):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                message = f"another run of {self.stem} is training here now"
                raise DarknetError.at(self.folder, message, "choose another folder") from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there the release removes it
                os.unlink(lock.lock_file)
            lock.release()
            with suppress(OSError):
                self.folder.rmdir()  # only if the run failed before it wrote anything

    def file(self, ending: str) -> Path:
        """The one whose name is the stem and this ending."""
        return self.folder / f"{self.stem}{ending}"

    def weights(self, tag: str | int) -> Path:
        """`tag` is last, best, final or an iteration."""
        return self.file(f"_{tag}.weights")

    @property
    def state(self) -> Path:
        """The file that resuming reads."""
        return self.file("_resume.pt")

    def results(self, after: int = 0) -> list[Path]:
        """The files that a run of this name wrote, but not numbered weights up to `after`."""
        with blaming(self.folder, "read"):
            files = sorted(self.folder.iterdir()) if self.folder.is_dir() else []
        ours = re.escape(self.stem) + ENDINGS
        found = ((file, re.fullmatch(ours, file.name)) for file in files)
        return [file for file, match in found if match and int(match[1] or after + 1) > after]

    def holds_network_of(self, job: Job) -> bool:
        """Whether its cfg and names are those of the job's layers and classes."""
        cfg = self.file(".cfg")
        same_names = names_in(self.file(".names"), len(job.names)) == job.names
        return (
            same_names
            and cfg.is_file()
            and resolve(Cfg.read(cfg)).computation == job.graph.computation
        )

    def set_aside(self, files: list[Path], kept: list[Path]) -> Path:
        """Move `files` to a new subfolder. The cfg, the names and those `kept` are only copied."""
        aside = next(p for n in count(1) if not (p := self.file(f"-earlier-{n}")).exists())
        with blaming(aside, "write"):
            aside.mkdir()
            for file in filter(Path.exists, [self.file(".cfg"), self.file(".names"), *kept]):
                shutil.copyfile(file, aside / file.name)
            for file in set(files) - set(kept):
                file.rename(aside / file.name)
        return aside

    def strangers(self, cfgs: list[str], names: list[str]) -> list[Path]:
        """The run's cfg and names, if they are there and hold something else than these."""
        cfg_copy, names_copy = self.file(".cfg"), self.file(".names")
        known = {
            cfg_copy: cfg_copy.is_file() and Cfg.read(cfg_copy).text in cfgs,
            names_copy: names_in(names_copy, len(names)) == names,
        }
        return [path for path in known if path.exists() and not known[path]]

    def describe(self, job: Job) -> None:
        """Put the cfg and names beside the weights. Any that an edit left become the run's."""
        for ending in (".cfg", ".names"):
            disown("model", self.file(ending))
        outdated = self.strangers([job.graph.cfg.text], job.names)
        if self.file(".cfg") in outdated or not self.file(".cfg").exists():
            job.graph.cfg.write(self.file(".cfg"))
        if self.file(".names") in outdated or not self.file(".names").exists():
            write_names(self.file(".names"), job.names)

    def mismatch(self, history: History, job: Job) -> Problem | None:
        """Why the run cannot go on as this job."""
        hint = f"start a new run from {self.weights('last')}"
        if resolve(Cfg(history.cfg, job.graph.cfg.path)).computation != job.graph.computation:
            hint += f" with --old-cfg {self.file('.cfg')}"
            return Problem(self.state, None, "it belongs to other layers than this cfg's", hint)
        if job.classes.names and history.names not in (job.names, Classes(len(job.names)).labels):
            message = (
                f"it has learnt other classes than the dataset's: {', '.join(history.names)[:80]}"
            )
            return Problem(self.state, None, message, hint)
        return None

    def save_state(self, history: History, learner: dict[str, Any]) -> None:
        """The file is on the disk when this returns."""
        contents = io.BytesIO()  # torch's own file writer turns a full disk into a RuntimeError
        torch.save({"format": STATE_FORMAT, "history": vars(history), **learner}, contents)
        with replacing(self.state) as draft, open(draft, "wb") as file:
            file.write(contents.getbuffer())
            file.flush()
            os.fsync(file.fileno())  # hours of work must survive a power cut

    def load_state(self) -> tuple[History, dict[str, Any]]:
        """The history and the learner's state, from any released format."""
        with blaming(self.state, "read"):
            self.state.open("rb").close()
        try:
            with zipfile.ZipFile(self.state) as archive:  # torch does not verify its checksums
                if archive.testzip():
                    raise zipfile.BadZipFile
            state = torch.load(self.state, map_location="cpu", weights_only=True)
            if state["format"] > STATE_FORMAT:
                message = f"it has format {state['format']}, which needs a newer darknet_py"
                raise DarknetError.at(self.state, message)
            if state["format"] == 1:  # it left these to the files beside it, and knew no data
                cfg = Cfg.read(self.file(".cfg"))
                names = dict(read_lines(self.file(".names")))
                state["history"] |= {"cfg": cfg.text, "names": [*names.values()], "conditions": ""}
            return History(**state["history"]), state
        except DAMAGE:
            hint = f"start a new run from {self.weights('last')}"
            raise DarknetError.at(self.state, "it is damaged", hint) from None


def numbered_folder(stem: str, resume: bool) -> Path:
    """Of runs/STEM, runs/STEM-2, ...: the latest run's to resume it, or else a new one."""
    with blaming("runs", "write"):
        Path("runs").mkdir(exist_ok=True)
        named = (
            re.fullmatch(re.escape(stem) + r"(?:-(\d+))?", name) for name in os.listdir("runs")
        )
        used = [each for each in named if each and Run(Path("runs", each[0]), stem).results()]
        number = max((int(each[1] or 1) for each in used), default=0)
        number += 0 if resume and used else 1
        while True:
            folder = Path("runs", f"{stem}-{number}" if number > 1 else stem)
            with suppress(FileExistsError):  # of two processes, only one can make it
                folder.mkdir(exist_ok=resume and bool(used))
                return folder
            number += 1
