"""The official weights files: where they are, and how to recognise them."""

from typing import NamedTuple

PJREDDIE = "https://data.pjreddie.com/files/"
ALEXEYAB = "https://github.com/AlexeyAB/darknet/releases/download/"
HANK_AI = "https://github.com/hank-ai/darknet/releases/download/v2.0/"
V3, V4_PRE, V4 = (
    f"{ALEXEYAB}{tag}/" for tag in ("darknet_yolo_v3_optimal", "darknet_yolo_v4_pre", "yolov4")
)


class Official(NamedTuple):
    """One file. Its name follows each mirror's address."""

    size: int
    mirrors: tuple[str, ...]
    sha256: str | None = None  # where none is published, only the size is checked


MODELS = {
    "yolov2": Official(
        203_934_260,
        (PJREDDIE, HANK_AI),
        "d9945162ed6f54ce1a901e3ec537bdba4d572ecae7873087bd730e5a7942df3f",
    ),
    "yolov2-tiny": Official(
        44_948_600, (PJREDDIE,), "16f4e870f1aed83f0089cb69bfda6b53cb7b2a4a01721be56eaf5c899dfac45f"
    ),
    "yolov3": Official(
        248_007_048,
        (PJREDDIE, HANK_AI),
        "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
    ),
    "yolov3-tiny": Official(
        35_434_956,
        (PJREDDIE, HANK_AI),
        "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
    ),
    "yolov3-spp": Official(
        252_209_544, (PJREDDIE,), "87a1e8c85c763316f34e428f2295e1db9ed4abcec59dd9544f8052f50de327b4"
    ),
    "yolov4": Official(
        257_717_640, (V3, V4), "e8a4f6c62188738d86dc6898d82724ec0964d0eb9d2ae0f0a9d53d65d108d562"
    ),
    "yolov4-tiny": Official(
        24_251_276,
        (V4_PRE, V4, HANK_AI),
        "cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
    ),
    "yolov4-csp": Official(211_944_840, (V4_PRE,)),
    "yolov7": Official(
        147_898_248,
        (V4, HANK_AI),
        "4ecf7ca13ec5039ec7b79b0f25b156fda5eaf819d6c2bb6828ba55fe4f928332",
    ),
    "yolov7-tiny": Official(
        24_967_560, (V4,), "06be302b1564f2e2c3e1db1f5ec02477ac05d0ae82405a8c1b2b8e4111101b66"
    ),
}
BACKBONES = {
    "darknet53.conv.74": Official(162_482_580, (PJREDDIE,)),
    "yolov4.conv.137": Official(
        170_038_676, (V3,), "11c5286cfbffabc9a3059927401ab3480e9483ceafd3265779a0dc26c769bed0"
    ),
    "yolov4-tiny.conv.29": Official(19_789_716, (V4_PRE,)),
}
# An earlier yolov4-tiny.weights, which was replaced under the same address.
SUPERSEDED = "037676f0d929c24e1bd9a0037fe30dc416fc26e0ca2a4491a44d024873316061"
