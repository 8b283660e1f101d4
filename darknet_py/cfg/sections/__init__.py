"""Each section type, declared once: keys, the layers it reads, its shape and its tensors."""

from .base import BY_NAME, Fault, Layer, Section, Shape, Stored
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
from .older import (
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

RECURRENT = ("rnn", "gru", "lstm", "crnn", "conv_lstm", "history")
