"""Darknet's `result.json`, written as the detections come."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from ..files import StrPath, replacing
from .detections import Detections


@contextmanager
def writing_json_list(path: StrPath) -> Iterator[Callable[[Any], None]]:
    """A function that appends one element to a JSON array."""
    numbers = count()
    with (
        replacing(path) as draft,
        open(draft, "w", encoding="utf-8", errors="backslashreplace") as file,
    ):

        def append(element: Any) -> None:
            file.write((",\n" if next(numbers) else "\n") + json.dumps(element, ensure_ascii=False))

        file.write("[")
        yield append
        file.write("\n]\n")


def result_record(number: int, found: Detections) -> dict[str, Any]:
    """One frame's element of the list. Its boxes are fractions of the image."""
    found = found.shown()
    fields = ("center_x", "center_y", "width", "height")
    rows = zip(found, found.names, found.relative.tolist(), strict=True)
    objects = [
        {
            "class_id": class_id,
            "name": name,
            "relative_coordinates": {f: round(v, 6) for f, v in zip(fields, box, strict=True)},
            "confidence": round(confidence, 6),
        }
        for (_, confidence, class_id), name, box in rows
    ]
    return {"frame_id": number, "filename": found.origin.name, "objects": objects}
