"""Where a frame came from."""

from typing import NamedTuple


class Origin(NamedTuple):
    """The name of a stream is its address without credentials."""

    name: str = ""  # empty for an array
    frame: int | None = None  # within a video or an image's pages, from 0
    fps: float | None = None  # of a video
    seconds: float | None = None  # since a video's first frame
    live: bool = False  # from a camera or a stream
    dropped: int = 0  # frames of a live source so far that came too fast to be used

    def __str__(self) -> str:
        return self.name if self.frame is None else f"{self.name}, frame {self.frame + 1}"
