"""The OpenVINO engine, converted from the same torch module as every other."""

import platform
import queue
import re
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache as once
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..errors import DarknetError, explaining_memory, log
from ..extras import describe_failure, import_extra
from ..files import blaming, digest_of
from ..models.loaded import Exported
from ..pools import with_lock
from ..workers import threads
from . import cache
from .base import Array, Calibration, Engine, reading_export, rgb_planes
from .plan import Plan
from .table import CannotRun, Choice

Loader = Callable[[str], Any]  # from a performance hint to a compiled model

# The type that convolutions run in, and the capability that it takes. Asking for f32 matters:
# left alone, OpenVINO picks bfloat16 wherever the processor has it.
PRECISIONS = {"float32": ("f32", "FP32"), "bfloat16": ("bf16", "BF16"), "int8": ("f32", "INT8")}
LACKING = re.compile(r"No conversion rule found for operations: (.*)")


class OpenVino(Engine):
    """It keeps a queue of requests, and each call borrows one."""

    name = "openvino"

    def __init__(self, load: Loader, on_planes: bool = False) -> None:
        """The model is loaded at its first use, since a job needs only this or `for_many`."""
        self.load, self.on_planes = load, on_planes
        self.lock = threading.RLock()

    def for_many(self) -> Engine:
        """Cores that each take their own image never wait for one another."""
        return with_lock(self.lock, lambda: self._many)

    def requests(self) -> queue.SimpleQueue[Any]:
        """Those that are idle."""
        return with_lock(self.lock, lambda: self._idle)

    @cached_property
    def _many(self) -> Engine:
        many = OpenVino(lambda _: self.load("THROUGHPUT"), self.on_planes)
        many.workers = many.requests().qsize() + 1
        return many

    @cached_property
    def _idle(self) -> queue.SimpleQueue[Any]:
        compiled = self.load("LATENCY")
        idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")):
            idle.put(compiled.create_infer_request())
        return idle

    def run(self, pixels: Array, read: Callable[[Array], Array]) -> list[Array]:
        """`read` copies what it needs from each output, which the next call overwrites."""
        images = rgb_planes(pixels) if self.on_planes else np.ascontiguousarray(pixels)
        idle = self.requests()
        request = idle.get()
        try:
            outputs = (
                request.infer([x[None]], share_inputs=True, share_outputs=True) for x in images
            )
            return [read(output[0][0]) for output in outputs]
        finally:
            idle.put(request)

    def __call__(self, pixels: Array) -> Array:
        return np.stack(self.run(pixels, np.copy))

    def candidates(self, pixels: Array, threshold: float) -> list[Array]:
        return self.run(pixels, lambda rows: rows[rows[:, 4] > threshold])


@once
def core() -> Any:
    """The process's one entrance to OpenVINO."""
    return import_extra("openvino").Core()


def settings(precision: str) -> dict[str, Any]:
    """For compiling. Raises if the processor lacks the precision."""
    kind, capability = PRECISIONS[precision]
    if capability not in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise DarknetError(f"the openvino engine has no {precision} on this processor")
    chosen: dict[str, Any] = {"INFERENCE_PRECISION_HINT": kind, "ENABLE_CPU_PINNING": False}
    return chosen | {"INFERENCE_NUM_THREADS": threads()}


def open_engine(model: Plan | Exported, choice: Choice) -> OpenVino:
    """From the cache, or else converted, compiled and then stored there."""
    precision, calibration = choice.precision, choice.calibration
    config = settings(precision)
    ov = import_extra("openvino")
    if isinstance(model, Exported):
        with reading_export(model):
            read = core().read_model(model.contents)
            read.reshape([1, *model.spec.input])
        return OpenVino(
            lambda hint: core().compile_model(read, "CPU", config | {"PERFORMANCE_HINT": hint}),
            True,
        )
    if precision == "int8" and calibration is None:
        hint = "pass --calibration FOLDER, with about a hundred images like those it will see"
        raise DarknetError("int8 needs images to calibrate on", hint=hint)

    key = _key(model, precision, calibration)
    cached = not model.graph.has_own_code  # which may have changed without our knowing
    entry = cache.find(key) if cached else None
    first = None
    if entry is None:
        converted = _convert(model)
        converted = _quantize(converted, calibration) if calibration else converted
        first = core().compile_model(converted, "CPU", config)
        entry = cache.store(key, first.export_model().getbuffer()) if cached else None
    with blaming(entry or "", "read"):
        mapping = entry and np.memmap(entry, np.uint8, "c")  # must outlive the models read from it

    def load(hint: str) -> Any:
        if first is not None and (hint == "LATENCY" or mapping is None):
            return first
        tensor = ov.Tensor(mapping, shared_memory=True)
        return core().import_model(tensor, "CPU", config | {"PERFORMANCE_HINT": hint})

    return OpenVino(load)


def _key(model: Plan, precision: str, calibration: Calibration | None) -> str:
    """Everything that the compiled model depends on."""
    arrays = model.weights().arrays.values()  # the very ones that are compiled
    package = Path(__file__).parents[1]
    sources = sorted(
        path for part in ("", "nn/", "engines/") for path in package.glob(f"{part}*.py")
    )
    facts = (
        model.graph.net.shape,
        [(node.section, node.sources) for node in model.graph.nodes],
        cache.hash_of(*(np.ascontiguousarray(array).data for array in arrays)),
        [cache.hash_of(pixels.data) for pixels in calibration()] if calibration else None,
        precision,
        __version__,
        [digest_of(source) for source in sources],
        import_extra("openvino").__version__,
        platform.machine(),
        [
            core().get_property("CPU", name)
            for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
        ],
    )
    return cache.hash_of(repr(facts).encode())


def _convert(model: Plan) -> Any:
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    from .deployed import Deployed, tracing

    ov = import_extra("openvino")
    decoder = import_module("openvino.frontend.pytorch.fx_decoder").TorchFXPythonDecoder
    log.info("compiling this model for OpenVINO; later runs take it from the cache")
    channels, height, width = model.spec.input
    example = torch.zeros(1, height, width, channels)
    module = Deployed(model)

    def convert() -> Any:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), explaining_memory():
            # torch.export would take the calls of modules in all other threads for its own.
            trace = make_fx(
                module, tracing_mode="fake", pre_dispatch=True, _allow_non_fake_inputs=True
            )
            return ov.convert_model(decoder(trace(example)), input=[example.shape])

    try:
        return with_lock(tracing, convert)
    except DarknetError:
        raise
    except Exception as error:  # a plug-in may use anything that torch has
        said = LACKING.search(str(error))
        cause = f"it lacks {said[1]}" if said else describe_failure(error)
        message = f"the openvino engine cannot convert this network: {cause}"
        raise CannotRun(message, hint="the torch engine runs every network") from error


def _quantize(converted: Any, calibration: Calibration) -> Any:
    nncf = import_extra("nncf")
    samples = list(calibration())
    if not samples:
        raise DarknetError("int8 needs at least one image to calibrate on")
    nncf.disable_logging()
    seven_bits = nncf.OverflowFix.ENABLE if _int8_sums_saturate() else nncf.OverflowFix.FIRST_LAYER
    with redirect_stdout(sys.stderr):  # its progress bars
        return nncf.quantize(
            converted,
            nncf.Dataset(samples),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(samples),
            ignored_scope=nncf.Scope(_decode_operations(converted), validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=seven_bits),
        )


def _int8_sums_saturate() -> bool:
    """An x86 without VNNI adds pairs of products in 16 bits, so its weights may only use seven."""
    from llvmlite.binding import get_host_cpu_features

    has = get_host_cpu_features().get
    return bool(has("sse2")) and not (has("avx512vnni") or has("avxvnni"))


def _decode_operations(converted: Any) -> list[str]:
    """The names of all that follows the last convolutions. Boxes need more than 8 bits."""
    names = set()
    waiting = list(converted.get_results())
    while waiting:
        operation = waiting.pop()
        name = operation.get_friendly_name()
        kind = operation.get_type_name()
        if name not in names and "Convolution" not in kind:
            names.add(name)
            waiting += [value.get_node() for value in operation.input_values()]
    return sorted(names)
