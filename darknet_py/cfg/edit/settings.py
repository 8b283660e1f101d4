"""Changes the input size and the training schedule."""

from ...errors import DarknetError
from ..resolve import resolve
from ..syntax import Cfg


def with_size(cfg: Cfg, width: int, height: int) -> Cfg:
    """Anchors stay as they are, in pixels, which is what the weights have learnt."""
    if min(width, height) < 1:
        raise DarknetError(f"{width}x{height} is not a size")
    return resolve(cfg.with_values({0: {"width": width, "height": height}})).require_sound().cfg


def usual_iterations(classes: int, images: int) -> int:
    """The rule of thumb in Darknet's manual."""
    return max(2000 * classes, images, 6000)


def with_schedule(cfg: Cfg, iterations: int) -> Cfg:
    """Set `max_batches`, with `burn_in` and the drops of the rate in proportion."""
    if iterations < 1:
        raise DarknetError(f"a schedule needs at least one iteration, not {iterations}")
    net = resolve(cfg).net
    values: dict[str, object] = {"max_batches": iterations, "burn_in": min(1000, iterations // 6)}
    if net.policy in ("steps", "constant"):
        steps = f"{iterations * 8 // 10},{iterations * 9 // 10}"
        values |= {"policy": "steps", "steps": steps, "scales": ".1,.1"}
    if net.batch == 1:  # the cfg was left set up for testing
        values |= {"batch": 64, "subdivisions": 16}
    return cfg.with_values({0: values})
