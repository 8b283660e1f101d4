"""Turns the kernels into machine code, once for each processor, and loads it."""

import ctypes
from functools import cache as once
from pathlib import Path

import llvmlite
from llvmlite import binding

from ...errors import log
from .. import cache
from .processor import Processor

SOURCES = (
    "calls", "compiler", "direct", "emit", "finishing", "kernels", "language", "memory",
    "processor", "toom_cook", "winograd",
)  # fmt: skip


class Kernels:
    """Machine code in this process's memory."""

    def __init__(self, processor: Processor, machine_code: bytes) -> None:
        empty = binding.parse_assembly("")
        self.loader = binding.create_mcjit_compiler(empty, _target(processor))
        self.loader.add_object_file(binding.ObjectFileRef.from_data(machine_code))
        self.loader.finalize_object()
        # ctypes releases the interpreter's lock for the whole call.
        self.work = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(self.address("work"))

    @once  # noqa: B019 (kernels last as long as the process)
    def address(self, name: str) -> int:
        """Of the kernel that `calls.kernel_name` calls so."""
        if not (found := self.loader.get_function_address(name)):
            raise LookupError(f"there is no kernel {name}")
        return int(found)


@once
def kernels_for(processor: Processor) -> Kernels:
    """From the cache, or else compiled and then stored there."""
    sources = [Path(__file__).with_name(f"{name}.py").read_bytes() for name in SOURCES]
    key = cache.hash_of(repr((processor, llvmlite.__version__)).encode(), *sources)
    machine_code = cache.read(key)
    if machine_code is None:
        log.info("compiling the kernels for this processor; later runs take them from the cache")
        machine_code = compile_kernels(processor)
        cache.store(key, machine_code)
    return Kernels(processor, machine_code)


def compile_kernels(processor: Processor) -> bytes:
    """An object file. For another architecture, LLVM's targets must have been initialised."""
    from .emit import emit_module

    target = _target(processor)
    module = binding.parse_assembly(str(emit_module(processor)))
    module.data_layout = str(target.target_data)
    module.verify()
    # LLVM's standard passes take eight times as long as these, and make the kernels no faster.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # puts variables into registers
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    options = binding.create_pipeline_tuning_options()
    passes.run(module, binding.create_pass_builder(target, options))
    return bytes(target.emit_object(module))


def _target(processor: Processor) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, opt=2, jit=True)
