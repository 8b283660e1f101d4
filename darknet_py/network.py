"""`Darknet`: the torch network of a model, with its files and class names."""

from contextlib import suppress
from dataclasses import replace

from .errors import DarknetError
from .files import StrPath
from .models.model import AnyCfg, AnyWeights, Model
from .models.names import Names
from .nn.network import Network
from .weights.file import write_weights


class Darknet(Network):
    """An ordinary `nn.Module`, whose `layers[i]` is layer i of the cfg.

    With weights it starts in eval mode. Without, it starts in training mode from Darknet's initial
    values, drawn by torch's seed. Every function that takes a cfg and weights takes it instead.

    >>> net = Darknet("my.cfg", "my.weights")
    >>> maps = net(torch.rand(1, 3, 416, 416))  # RGB in 0..1 -> each head's input
    >>> Detector(net)("photo.jpg")
    """

    def __init__(self, cfg: AnyCfg, weights: AnyWeights = None, *, names: Names = None) -> None:
        model = Model.of(cfg, weights, names).checked()
        super().__init__(model.graph, model.read_weights())
        self._remember(model)

    def load_weights(self, weights: AnyWeights) -> None:
        """Take all values from a .weights file, a name in the zoo or another `Darknet`."""
        model = Model.of(self.origin, weights)
        self.set_weights(model.read_weights())
        self._remember(model)

    def save_weights(self, path: StrPath) -> None:
        """Write a .weights file. As `torch.save` does, it replaces what is there."""
        write_weights(path, self.graph, self.weights())

    def as_model(self) -> Model:
        """The model with a copy of the present weights."""
        return replace(self.origin, weights=self.weights())

    def _remember(self, model: Model) -> None:
        """Keep where the class names are to be found, but not a second copy of the weights."""
        cfg, file = model.graph.cfg, model.weights_file
        graph = replace(model.graph, cfg=replace(cfg, path=cfg.path and cfg.path.absolute()))
        names = model.names
        with suppress(DarknetError):  # a fault in them shows when they are needed
            names = model.own_classes.names
        self.origin = Model(graph, None, names, file and file.absolute())
