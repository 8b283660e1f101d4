"""The format that `torch.save` wrote before torch 1.6, in which most ports' checkpoints are.

torch reads it only by running whatever code the file names, so this reads the tensors instead:

    three pickles    a magic number, a version, and facts about the machine
    a pickle         the saved object, whose tensors name their storages
    a pickle         the storages' names, in the order in which they follow
    each storage     its number of values in 8 bytes, and then those values
"""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

START = b"\x80\x02\x8a\x0a"

VALUE_TYPES = {
    "HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8", "LongStorage": "<i8",
    "IntStorage": "<i4", "ShortStorage": "<i2", "CharStorage": "i1", "ByteStorage": "u1",
    "BoolStorage": "?", "BFloat16Storage": "<u2",
}  # fmt: skip
PLAIN_VALUES = "Counter", "set", "complex", "bytearray", "encode"


class _Tensor(NamedTuple):
    """Where its values lie. The offset and the strides count values."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def within(self, values: NDArray[Any]) -> NDArray[Any]:
        """numpy refuses a view that would leave the storage."""
        size = values.itemsize
        strides = [size * stride for stride in self.strides]
        return np.ndarray(self.shape, values.dtype, values, size * self.offset, strides)


class _Unread:
    """Stands for what is stored beside the weights, such as a best score or a schedule."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _Reader(pickle.Unpickler):
    """It imports nothing: each name that a file may use gets a stand-in."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")  # for the byte strings of Python 2
        self.value_types: dict[str, str] = {}  # of each storage

    def find_class(self, module: str, name: str) -> Any:
        match module.partition(".")[0], name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _Tensor(*arguments[:4])
            case "torch", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in VALUE_TYPES:
                return VALUE_TYPES[name]
            case home, _ if home in ("numpy", "torch") or name in PLAIN_VALUES:
                return _Unread
        raise pickle.UnpicklingError(f"{module}.{name} is no plain tensor")

    def persistent_load(self, storage: tuple[Any, ...]) -> str:
        _, value_type, name, _device, _length, part_of_another = storage
        if part_of_another:
            raise pickle.UnpicklingError("a storage lies inside another")
        self.value_types[name] = value_type
        return str(name)


def read_old_checkpoint(file: BinaryIO) -> Any:
    """The saved object, with an array for each tensor in its dictionaries."""
    for _ in range(3):
        _Reader(file).load()
    reader = _Reader(file)
    saved = reader.load()
    names = _Reader(file).load()

    rest = file.read()
    storages = {}
    place = 0
    for name in names:
        count = int.from_bytes(rest[place : place + 8], "little")
        values = np.frombuffer(rest, reader.value_types[name], count, place + 8)
        place += 8 + values.nbytes
        if values.dtype == VALUE_TYPES["BFloat16Storage"]:  # the upper half of a float32
            values = (values.astype("<u4") << 16).view("<f4")
        storages[name] = values.copy()  # or the weights would keep an optimiser's state alive
    return _with_arrays(saved, storages)


def _with_arrays(saved: Any, storages: dict[str, NDArray[Any]]) -> Any:
    if isinstance(saved, dict):
        return {key: _with_arrays(value, storages) for key, value in saved.items()}
    return saved.within(storages[saved.storage]) if isinstance(saved, _Tensor) else saved
