"""Copies of one image: they must stay on one side of a split, or the score flatters the model."""

import hashlib
import os
import re

from ..files import digest_of

# Roboflow calls the augmented copies of photo.jpg photo_jpg.rf.HASH.jpg.
ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-f]+\.\w+")


def held_out(images: list[str], share: float, seed: int) -> set[str]:
    """About `share` of the images, chosen by their contents.

    An image keeps its side when others are added, and when it is moved to another machine.
    """
    original_of: dict[bytes, bytes] = {}
    lots = {}
    for image in sorted(images):
        contents = digest_of(image)
        copy = ROBOFLOW_COPY.fullmatch(os.path.basename(image))
        original = original_of.setdefault(contents, os.fsencode(copy[1]) if copy else contents)
        lots[image] = int.from_bytes(hashlib.sha256(b"%d" % seed + original).digest()[:6]) / 2**48
    drawn = sorted(set(lots.values()))
    below = sum(lot < share for lot in drawn)
    wanted = share * len(drawn)
    if 0 < share < 1 and not wanted / 1.5 <= below <= min(1.5 * wanted, len(drawn) - 1):
        # Among few images the lots may fall unevenly, so the lowest ones are counted off.
        share = drawn[min(max(round(wanted), 1), len(drawn) - 1)]
    return {image for image, lot in lots.items() if lot < share}


def copies_among(images: list[str], others: list[str]) -> list[str]:
    """Those of `images` that are also among `others`, under any name."""
    sizes = set(map(os.path.getsize, images))
    alike = [other for other in others if os.path.getsize(other) in sizes]
    known, sizes = set(map(digest_of, alike)), set(map(os.path.getsize, alike))
    return [
        image for image in images if os.path.getsize(image) in sizes and digest_of(image) in known
    ]
