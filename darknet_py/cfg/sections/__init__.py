"""Each section type, declared once: keys, the layers it reads, its shape and its tensors."""

from .base import Fault, Layer, Section, Shape, Stored
from .heads import AnchorHead, BoxHead, Cost, GaussianYolo, Head, Region, Softmax, Yolo
from .layers import (
    Avgpool,
    Batchnorm,
    Connected,
    Convolutional,
    Dropout,
    Maxpool,
    Route,
    Sam,
    ScaleChannels,
    Shortcut,
    Upsample,
)
from .net import Net
from .rare import (
    Activate,
    Contrastive,
    Crop,
    Detection,
    Empty,
    Implicit,
    Local,
    LocalAvgpool,
    Reorg,
    Reorg3d,
)

LAYER_TYPES: tuple[type[Layer], ...] = (
    Convolutional, Shortcut, Route, Upsample, Maxpool, Yolo, GaussianYolo, Region, Avgpool,
    Dropout, ScaleChannels, Sam, Connected, Batchnorm, Softmax, Cost, Reorg, Reorg3d,
    LocalAvgpool, Crop, Local, Detection, Implicit, Activate, Empty, Contrastive,
)  # fmt: skip

BY_NAME = {name: kind for kind in LAYER_TYPES for name in (kind.name, *kind.aliases)}
RECURRENT = ("rnn", "gru", "lstm", "crnn", "conv_lstm", "history")
