"""`[net]`: the input, and how to train."""

from collections.abc import Iterator
from typing import Literal

from .base import Fault, Section, Shape, key, section_type, training_key

Policy = Literal["constant", "step", "steps", "exp", "poly", "sigmoid", "random", "sgdr"]


@section_type
class Net(Section):
    """The network's input, and the settings of training. It comes first and has no index."""

    name = "net"
    aliases = ("network",)
    inert = (
        "time_steps augment_speed sequential_subdivisions seq_scales try_fix_nan use_cuda_graph "
        "loss_scale dynamic_minibatch optimized_memory workspace_size_limit_MB max_chart_loss "
        "show_receptive_field contrastive_jit_flip contrastive_color max_epochs seen mosaic_bound"
    )
    untrained = (
        "track attention adversarial_lr contrastive unsupervised weights_reject_freq "
        "equidistant_point badlabels_rejection_percentage num_sigmas_reject_badlabels"
    )

    width: int = key(0, "input width in pixels", 0)
    height: int = key(0, "input height in pixels", 0)
    channels: int = key(0, "3 for colour, 1 for grey", 0)
    inputs: int = key(0, "length of a flat input, in place of the three above", 0)
    letter_box: bool = key(False, "keep the image's proportions and pad, instead of stretching")

    batch: int = training_key(1, "images per update, over all processes", 1, 1e6)
    subdivisions: int = training_key(1, "the batch runs in this many parts, to save memory", 1)
    max_batches: int = training_key(0, "iterations to train for")
    momentum: float = training_key(0.9, "SGD momentum", 0, 1)
    decay: float = training_key(0.0001, "weight decay, on kernels only")
    adam: bool = training_key(False, "use Adam instead of SGD")
    B1: float = training_key(0.9, "Adam's first decay rate", 0, 0.999999)
    B2: float = training_key(0.999, "Adam's second decay rate", 0, 0.999999)
    eps: float = training_key(1e-6, "Adam's epsilon, for the summed gradient")
    muon: bool = training_key(False, "(ours) use Muon, with AdamW where it does not apply")
    aligned_slots: int = training_key(0, "(ours) the aligned loss, with this many slots per box")
    ema_alpha: float = training_key(0.0, "average the weights over the second half", 0, 1)

    learning_rate: float = training_key(0.001, "the rate that the policy starts from")
    burn_in: int = training_key(0, "iterations over which the rate rises from 0")
    power: float = training_key(4.0, "exponent of burn-in, `poly` and `random`")
    policy: Policy = training_key("constant", "how the rate changes")
    step: int = training_key(1, "period of `step`; midpoint of `sigmoid`", 1)
    scale: float = training_key(1.0, "factor of `step`")
    steps: tuple[int, ...] = training_key((), "iterations at which `steps` changes the rate", -1)
    scales: tuple[float, ...] = training_key((), "the factor at each of `steps`")
    gamma: float = training_key(1.0, "base of `exp`; slope of `sigmoid`")
    learning_rate_min: float = training_key(1e-5, "where the cosine of `sgdr` ends")
    sgdr_cycle: int = training_key(0, "length of the first cosine; 0 means `max_batches`")
    sgdr_mult: int = training_key(2, "each cosine is this many times as long as the last", 1)

    flip: bool = training_key(True, "mirror half of the images")
    hue: float = training_key(0.0, "largest hue shift, as a share of the colour wheel", 0, 1)
    saturation: float = training_key(1.0, "largest saturation factor, up or down")
    exposure: float = training_key(1.0, "largest brightness factor, up or down")
    blur: int = training_key(0, "blur kernel size; 1 blurs only the background")
    gaussian_noise: int = training_key(0, "noise deviation on the 0..255 scale")
    mixup: int = training_key(0, "1 blends two images, half of the time", 0, 4)
    cutmix: bool = training_key(False, "classifiers: paste in part of another image")
    mosaic: bool = training_key(False, "join four images, half of the time")
    resize_step: int = training_key(32, "`random` sizes are multiples of this", 1)
    cool_down: float = training_key(0.25, "(ours) last share of the run with mild geometry", 0, 1)
    start_size: float = training_key(1.0, "(ours) the input grows from this share", 0.1, 1)
    whole_box_crop: bool = training_key(False, "(ours) crop at random, keeping every box whole")
    angle: float = training_key(0.0, "classifiers: largest rotation in degrees")
    aspect: float = training_key(1.0, "classifiers: largest stretch")
    min_crop: int = training_key(0, "classifiers: least short side; 0 means `width`")
    max_crop: int = training_key(0, "classifiers: greatest short side; 0 means twice `width`")
    label_smooth_eps: float = training_key(0.0, "classifiers: label smoothing", 0, 1)

    @property
    def shape(self) -> Shape:
        """Of the network's input."""
        image = Shape(self.channels, self.height, self.width)
        return image if image.total else Shape(self.inputs, 1, 1)

    def faults(self) -> Iterator[Fault]:
        if not self.shape.total:
            missing = [name for name in ("width", "height", "channels") if not getattr(self, name)]
            hint = "for example width=416, height=416 and channels=3, each on its own line"
            yield Fault(missing[0], f"[net] needs {' and '.join(missing)} above 0", hint)
        if self.policy == "steps" and not 0 < len(self.steps) <= len(self.scales):
            message = f"policy=steps has {len(self.steps)} steps and {len(self.scales)} scales"
            hint = "give one scale for each step, as in steps=4800,5400 and scales=.1,.1"
            yield Fault("steps" if self.steps else "policy", message, hint, "training error")
        if self.subdivisions > self.batch:
            message = f"subdivisions={self.subdivisions} is more than batch={self.batch}"
            yield Fault("subdivisions", message, "raise batch", "training error")
