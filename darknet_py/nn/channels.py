"""The order of colour channels. Needs no torch, so that a cached engine can use it too."""


def rgb_order(channels: int) -> list[int]:
    """Where each of the network's channels lies in an OpenCV image."""
    return [2, 1, 0, 3][:channels] if channels in (3, 4) else list(range(channels))
