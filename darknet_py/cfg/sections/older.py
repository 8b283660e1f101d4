"""Sections of older and experimental networks."""

from collections.abc import Iterator
from typing import Any

from .base import WIDEST, Activation, Fault, Layer, Shape, Stored, key, section_type, training_key
from .heads import BoxHead
from .layers import Pool


@section_type
class Reorg3d(Layer):
    """Trades width and height for channels."""

    name = "reorg3d"
    module = "darknet_py.nn.older:Reorg"

    stride: int = key(1, "size of the blocks that become channels", 1, WIDEST)
    reverse: bool = key(False, "trade channels for width and height")

    @property
    def step(self) -> float:
        return 1 / self.stride if self.reverse else self.stride

    def shape(self, *inputs: Shape) -> Shape:
        (channels, height, width), stride = inputs[0], self.stride
        if self.reverse:
            output = Shape(channels // stride**2, height * stride, width * stride)
        else:
            output = Shape(channels * stride**2, height // stride, width // stride)
        if output.total != inputs[0].total or self.viewed(inputs[0], output) % stride**2:
            raise Fault("stride", f"stride={stride} does not divide the {inputs[0]} input")
        return output

    def viewed(self, source: Shape, output: Shape) -> int:
        """The channel count in Darknet's index arithmetic, which differs between the reorgs."""
        return output.channels


@section_type
class Reorg(Reorg3d):
    """YOLOv2's trade of width and height for channels, with its own scrambled order."""

    name = "reorg"
    module = "darknet_py.nn.older:Reorg"
    unbuilt = "flatten extra"

    def viewed(self, source: Shape, output: Shape) -> int:
        return source.channels


@section_type
class LocalAvgpool(Pool):
    """The mean of each window, over the cells that lie inside the map."""

    name = "local_avgpool"
    module = "darknet_py.nn.older:LocalAvgpool"
    aliases = ("local_avg",)


@section_type
class Crop(Layer):
    """The centre of the input, mapped from 0..1 to -1..1. Training crops at random."""

    name = "crop"
    module = "darknet_py.nn.older:Crop"
    inert = "angle saturation exposure shift"

    crop_width: int = key(1, "output width", 1)
    crop_height: int = key(1, "output height", 1)
    noadjust: bool = key(False, "leave the values as they are")
    flip: bool = training_key(False, "mirror half of the batches")

    def shape(self, *inputs: Shape) -> Shape:
        output = Shape(inputs[0].channels, self.crop_height, self.crop_width)
        if output.width > inputs[0].width or output.height > inputs[0].height:
            raise Fault("crop_width", f"a {output} crop is larger than its {inputs[0]} input")
        return output


@section_type
class Local(Layer):
    """A convolution with separate kernels at each position (YOLOv1)."""

    name = "local"
    module = "darknet_py.nn.older:Local"

    filters: int = key(1, "output channels", 1)
    size: int = key(1, "kernel size", 1, WIDEST)
    stride: int = key(1, "step of the kernel", 1, WIDEST)
    pad: bool = key(False, "pad by one pixel")
    activation: Activation = key("logistic", "applied last")

    @property
    def step(self) -> float:
        return self.stride

    def faults(self) -> Iterator[Fault]:
        if self.pad and self.size != 3:
            yield Fault("pad", "[local] can pad only with size=3")

    def shape(self, *inputs: Shape) -> Shape:
        sides = [(side + 2 * self.pad - self.size) // self.stride + 1 for side in inputs[0][1:]]
        if min(sides) < 1:
            raise Fault("size", f"size={self.size} does not fit the {inputs[0]} input")
        return Shape(self.filters, *sides)

    def tensors(self, *inputs: Shape) -> list[Stored]:
        output = self.shape(*inputs)
        kernels = output.height * output.width, self.filters, inputs[0].channels * self.size**2
        return [Stored("bias", output, "bias"), Stored("kernels", kernels, "kernel")]

    def start(self, inputs: tuple[Shape, ...], random: Any) -> dict[str, Any]:
        shape = self.tensors(*inputs)[1].shape
        return {"kernels": random.uniform(-1, 1, shape) * (2 / shape[-1]) ** 0.5}


@section_type
class Detection(BoxHead):
    """The detection head of YOLOv1, over a flat input. For inference only."""

    name = "detection"
    module = "darknet_py.nn.older:Detection"
    inert = "max rescore forced reorg coord_scale object_scale noobject_scale class_scale"

    classes: int = key(1, "number of classes", 1, 1e6)
    side: int = key(7, "the grid is side x side", 1, WIDEST)
    coords: int = key(4, "values per box", 4, 4)
    softmax: bool = key(False, "class scores go through a softmax")
    sqrt: bool = key(False, "width and height are given as square roots")

    def shape(self, *inputs: Shape) -> Shape:
        needed = self.side**2 * (self.classes + 5 * self.num)
        if inputs[0].total != needed:
            message = f"[detection] gets {inputs[0].total} values and needs {needed}"
            hint = f"set output={needed} = side x side x (classes + 5 x num) in the layer before"
            raise Fault(None, message, hint)
        return inputs[0]


@section_type
class Implicit(Layer):
    """A learnt constant. It ignores its input."""

    name = "implicit"
    module = "darknet_py.nn.older:Implicit"

    filters: int = key(128, "channels", 1)
    atoms: int = key(1, "height", 1)
    mean: float = key(0.0, "mean of the starting values", training=True)
    std: float = training_key(0.2, "spread of the starting values")

    def shape(self, *inputs: Shape) -> Shape:
        return Shape(self.filters, self.atoms, 1)

    def tensors(self, *inputs: Shape) -> list[Stored]:
        return [Stored("values", (self.filters, self.atoms), "bias")]

    def start(self, inputs: tuple[Shape, ...], random: Any) -> dict[str, Any]:
        return {"values": self.mean + self.std * random.uniform(-1, 1, (self.filters, self.atoms))}


@section_type
class Activate(Layer):
    """An activation on its own."""

    name = "activation"
    module = "darknet_py.nn.older:Activate"

    activation: Activation = key("linear", "the function")


@section_type
class Empty(Layer):
    """Passes its input on."""

    name = "empty"
    module = "torch.nn:Identity"
    aliases = ("silence",)


@section_type
class Contrastive(Layer):
    """Trains embeddings in Darknet. Here it is for inference only, where it does nothing."""

    name = "contrastive"
    module = "torch.nn:Identity"
    inert = "classes yolo_layer temperature cls_normalizer max_delta contrastive_neg_max"
