"""The sections that mainstream networks are built from."""

from collections.abc import Iterator
from typing import Literal

from .base import (
    WIDEST,
    Activation,
    Fault,
    Layer,
    Shape,
    Stored,
    given,
    key,
    norm_tensors,
    section_type,
    training_key,
)


@section_type
class Sliding(Layer):
    """A layer that moves a window over its input."""

    stride: int = key(1, "step of the window", 1, WIDEST)
    stride_x: int | None = key(None, "`stride` along the width only", 1, WIDEST)
    stride_y: int | None = key(None, "`stride` along the height only", 1, WIDEST)
    antialiasing: int = key(0, "slide at stride 1, then blur: 1 is 3x3, 2 is 2x2", 0)

    @property
    def strides(self) -> tuple[int, int]:
        """Along the height, then the width."""
        return given(self.stride_y, self.stride), given(self.stride_x, self.stride)

    @property
    def window_strides(self) -> tuple[int, int]:
        """With `antialiasing` it is the blur that takes the steps."""
        return (1, 1) if self.antialiasing else self.strides

    @property
    def step(self) -> float:
        return self.strides[1]

    def slide(self, source: Shape, channels: int, size: int, total_padding: int) -> Shape:
        """The output's shape. Raises Fault if the window does not fit."""
        height, width = (side + total_padding - size for side in source[1:])
        if self.antialiasing == 2:
            height, width = height - 1, width - 1
        if min(height, width) < 0:
            message = f"a window of size {size} does not fit its {source} input"
            raise Fault("size", message, "enlarge the network's input, or pad this layer")
        return Shape(channels, height // self.strides[0] + 1, width // self.strides[1] + 1)


@section_type
class Convolutional(Sliding):
    """Convolution, then batch norm or a bias, then an activation."""

    name = "convolutional"
    module = "darknet_py.nn.layers:Convolutional"
    aliases = ("conv",)
    inert = "dot angle stream wait_stream"
    unbuilt = "binary coordconv"
    untrained = "assisted_excitation sway rotate stretch stretch_sway grad_centr reverse"

    filters: int = key(1, "output channels", 1)
    size: int = key(1, "kernel size", 1, WIDEST)
    pad: bool = key(False, "pad by half the kernel")
    padding: int = key(0, "pixels of padding on each side, if `pad` is 0", 0, WIDEST)
    groups: int = key(1, "channel groups; as many as channels is depthwise", 1)
    dilation: int = key(1, "spacing of the kernel's taps", 1, WIDEST)
    batch_normalize: bool = key(False, "batch norm before the activation")
    cbn: bool = key(False, "the same as `batch_normalize`")
    activation: Activation = key("logistic", "applied last")
    share_index: int | None = key(None, "use that layer's parameters", layer=True)
    flipped: bool = key(False, "the kernel is stored transposed")
    xnor: bool = key(False, "binarise the input and the kernel")
    bin_output: bool = key(False, "with `xnor`, skip the activation")

    @property
    def normalized(self) -> bool:
        """Whether it has a batch norm."""
        return self.batch_normalize or self.cbn

    @property
    def margin(self) -> int:
        """Pixels of padding on each side, before dilation."""
        return self.size // 2 if self.pad else self.padding

    def faults(self) -> Iterator[Fault]:
        if self.filters % self.groups:
            yield Fault("groups", f"groups={self.groups} does not divide filters={self.filters}")
        if self.dilation > 1 and self.size > 1 and 2 * self.margin != self.size - 1:
            yield Fault("dilation", "dilation needs an odd size and pad=1")
        if self.xnor and self.groups > 1:
            yield Fault("groups", "xnor=1 cannot be grouped", "remove groups")

    def shape(self, *inputs: Shape) -> Shape:
        if inputs[0].channels % self.groups:
            message = f"groups={self.groups} does not divide the {inputs[0]} input's channels"
            raise Fault("groups", message, f"depthwise would be groups={inputs[0].channels}")
        return self.slide(inputs[0], self.filters, self.size, 2 * self.margin)

    def tensors(self, *inputs: Shape) -> list[Stored]:
        if self.share_index is not None:
            return []
        kernel = self.filters, inputs[0].channels // self.groups, self.size, self.size
        bias = [Stored("conv.bias", (self.filters,), "bias")]
        first = norm_tensors(self.filters) if self.normalized else bias
        return [*first, Stored("conv.weight", kernel, "kernel", self.flipped)]

    def flops(self, *inputs: Shape) -> float:
        taps = self.size**2 * inputs[0].channels // self.groups
        return 2 * taps * self.shape(*inputs).total / (32 if self.xnor else 1)


@section_type
class Pool(Sliding):
    """The keys that both kinds of pool share."""

    size: int | None = key(None, "window size; `stride` if not given", 1, WIDEST)
    padding: int | None = key(None, "padding of both sides together; size - 1", 0, WIDEST)

    @property
    def window(self) -> int:
        """Its size, across and down."""
        return given(self.size, self.stride)

    @property
    def margins(self) -> tuple[int, int]:
        """Padding at the left and top, then at the right and bottom."""
        total = given(self.padding, self.window - 1)
        return total // 2, total - total // 2

    def faults(self) -> Iterator[Fault]:
        if self.margins[0] >= self.window:
            yield Fault("padding", f"padding={self.padding} leaves windows with nothing in them")

    def shape(self, *inputs: Shape) -> Shape:
        return self.slide(inputs[0], inputs[0].channels, self.window, sum(self.margins))

    def flops(self, *inputs: Shape) -> float:
        return self.window**2 * inputs[0].channels * self.shape(*inputs)._replace(channels=1).total


@section_type
class Maxpool(Pool):
    """The largest value in each window."""

    name = "maxpool"
    module = "darknet_py.nn.layers:Maxpool"
    aliases = ("max",)
    unbuilt = "maxpool_zero_nonmax"

    maxpool_depth: bool = key(False, "pool across channels instead of space")
    out_channels: int = key(1, "output channels of `maxpool_depth`", 1)

    @property
    def step(self) -> float:
        return 1 if self.maxpool_depth else super().step

    def shape(self, *inputs: Shape) -> Shape:
        if not self.maxpool_depth:
            return super().shape(*inputs)
        if self.out_channels > inputs[0].channels:
            raise Fault("out_channels", f"out_channels is more than the {inputs[0]} input has")
        return inputs[0]._replace(channels=self.out_channels)


@section_type
class Avgpool(Layer):
    """The mean of each channel."""

    name = "avgpool"
    module = "darknet_py.nn.layers:Avgpool"
    aliases = ("avg",)

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(inputs[0].channels, 1, 1)


@section_type
class Route(Layer):
    """The outputs of earlier layers, joined along the channels."""

    name = "route"
    module = "darknet_py.nn.layers:Route"
    inert = "stream wait_stream"

    layers: tuple[int, ...] = key((), "negative values count back from this layer", layer=True)
    groups: int = key(1, "cut each source into this many blocks of channels", 1)
    group_id: int = key(0, "the block to take from each source", 0)

    def faults(self) -> Iterator[Fault]:
        if not self.layers:
            yield Fault(None, "[route] needs layers=", "for example layers=-1,8")
        if self.group_id >= self.groups:
            yield Fault("group_id", f"group_id={self.group_id} must be below groups={self.groups}")

    def reads(self, index: int) -> tuple[int, ...]:
        return self.layers or (index - 1,)

    def shape(self, *inputs: Shape) -> Shape:
        first = inputs[0]
        for layer, other in zip(self.layers, inputs, strict=False):
            if other.size != first.size:
                message = (
                    f"[route] joins maps of different sizes: layer {self.layers[0]} is {first} "
                    f"and layer {layer} is {other}"
                )
                raise Fault("layers", message, "joined maps need the same width and height")
            if other.channels % self.groups:
                message = f"groups={self.groups} does not divide layer {layer}, which is {other}"
                raise Fault("groups", message)
        return first._replace(channels=sum(each.channels for each in inputs) // self.groups)


@section_type
class Shortcut(Layer):
    """The previous layer's output plus earlier ones, over the channels that they share."""

    name = "shortcut"
    module = "darknet_py.nn.layers:Shortcut"

    from_: tuple[int, ...] = key((), "the layers to add", layer=True)
    activation: Activation = key("linear", "applied to the sum")
    alpha: float = key(1.0, "factor of the previous layer")
    beta: float = key(1.0, "factor of the added layers")
    weights_type: Literal["none", "per_feature", "per_layer", "per_channel"] = key(
        "none", "learn a factor for each input, or for each channel of each"
    )
    weights_normalization: Literal["none", "relu", "avg_relu", "softmax"] = key(
        "none", "how the learnt factors are made to sum to 1"
    )

    def faults(self) -> Iterator[Fault]:
        if not self.from_:
            yield Fault(None, "[shortcut] needs from=", "for example from=-3")

    def reads(self, index: int) -> tuple[int, ...]:
        return index - 1, *self.from_

    def shape(self, *inputs: Shape) -> Shape:
        own = inputs[0]
        for layer, other in zip(self.from_, inputs[1:], strict=True):
            small, large = sorted([own.size, other.size])
            ratio = large[0] // small[0]
            if small != large and not 1 < ratio == large[1] // small[1]:
                message = f"[shortcut] adds layer {layer}, which is {other}, to a {own} map"
                raise Fault("from", message, "choose a layer of the same width and height")
        return own

    def tensors(self, *inputs: Shape) -> list[Stored]:
        if self.weights_type == "none":
            return []
        columns = inputs[0].channels if self.weights_type == "per_channel" else 1
        return [Stored("factors", (len(inputs), columns), "scale")]

    def flops(self, *inputs: Shape) -> float:
        return inputs[0].total * len(self.from_) * (1 if self.weights_type == "none" else 2)


@section_type
class Upsample(Layer):
    """Repeats each cell."""

    name = "upsample"
    module = "darknet_py.nn.layers:Upsample"

    stride: int = key(2, "growth; a negative one sums blocks instead", -WIDEST, WIDEST)
    scale: float = key(1.0, "multiplies the values")

    @property
    def step(self) -> float:
        return 1 / self.stride if self.stride > 0 else -self.stride

    def shape(self, *inputs: Shape) -> Shape:
        channels, height, width = inputs[0]
        if self.stride > 0:
            return Shape(channels, height * self.stride, width * self.stride)
        if not 0 < -self.stride <= min(height, width):
            raise Fault("stride", f"stride={self.stride} leaves nothing of the {inputs[0]} input")
        return Shape(channels, height // -self.stride, width // -self.stride)


@section_type
class Dropout(Layer):
    """Zeroes values at random, in training only."""

    name = "dropout"
    module = "darknet_py.nn.layers:Dropout"

    probability: float = training_key(0.2, "share of values dropped", 0, 0.999)
    dropblock: bool = training_key(False, "drop square blocks instead of single values")
    dropblock_size_abs: int = training_key(0, "block size in cells; 7 if no size is given")
    dropblock_size_rel: float = training_key(0.0, "block size as a share of the map", 0, 1)


@section_type
class Sam(Layer):
    """The previous layer's output times an earlier one of the same shape."""

    name = "sam"
    module = "darknet_py.nn.layers:Product"

    from_: int | None = key(None, "the layer to multiply", layer=True)
    activation: Activation = key("linear", "applied to the product")

    def faults(self) -> Iterator[Fault]:
        if self.from_ is None:
            yield Fault(None, f"[{self.name}] needs from=", "for example from=-2")

    def reads(self, index: int) -> tuple[int, ...]:
        return index - 1, given(self.from_, index - 1)

    def gate_for(self, source: Shape) -> Shape:
        """The shape that the previous layer must have."""
        return source

    def shape(self, *inputs: Shape) -> Shape:
        gate, source = inputs
        if gate != self.gate_for(source):
            message = (
                f"[{self.name}] on layer {self.from_}, which is {source}, needs a "
                f"{self.gate_for(source)} map before it, and gets {gate}"
            )
            raise Fault("from", message)
        return source


@section_type
class ScaleChannels(Sam):
    """An earlier output, with each channel multiplied by the previous layer's value for it."""

    name = "scale_channels"
    module = "darknet_py.nn.layers:Product"

    scale_wh: bool = key(False, "scale each cell instead of each channel")

    def gate_for(self, source: Shape) -> Shape:
        return source._replace(channels=1) if self.scale_wh else Shape(source.channels, 1, 1)


@section_type
class Connected(Layer):
    """A fully connected layer over the flattened input."""

    name = "connected"
    module = "darknet_py.nn.layers:Connected"
    aliases = ("conn",)

    output: int = key(1, "number of outputs", 1)
    batch_normalize: bool = key(False, "batch norm before the activation")
    activation: Activation = key("logistic", "applied last")

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(self.output, 1, 1)

    def tensors(self, *inputs: Shape) -> list[Stored]:
        matrix = Stored("linear.weight", (self.output, inputs[0].total), "kernel")
        if not self.batch_normalize:
            return [Stored("linear.bias", (self.output,), "bias"), matrix]
        bias, *statistics = norm_tensors(self.output)
        return [bias, matrix, *statistics]


@section_type
class Batchnorm(Layer):
    """Batch norm on its own."""

    name = "batchnorm"
    module = "darknet_py.nn.layers:Batchnorm"

    def tensors(self, *inputs: Shape) -> list[Stored]:
        return norm_tensors(inputs[0].channels)
