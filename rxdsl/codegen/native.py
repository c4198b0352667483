"""Compiles kernels for this CPU, and keeps the machine code on disk under a hash of its source."""

import hashlib
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from numba import config

from rxdsl.codegen.program import Kernel, Layout
from rxdsl.codegen.vector import to_llvm
from rxdsl.resources import cache_folder

DIGEST_BYTES = 32


@dataclass(frozen=True)
class Host:
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @cached_property
    def register(self) -> int:
        """Numbers in one vector register."""
        return 8 if self.has("avx512f") else 4 if self.has("avx") else 2

    @cached_property
    def fused(self) -> bool:
        return self.has("fma") or llvm.get_process_triple().startswith(("aarch64", "arm64"))


@cache
def host() -> Host:
    """The CPU that numba compiles for, so NUMBA_CPU_NAME and NUMBA_CPU_FEATURES apply here too."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = config.CPU_FEATURES
    return Host(
        config.CPU_NAME or llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten() if features is None else features,
    )


@dataclass(frozen=True, slots=True)
class Native:
    address: int
    owner: Any  # frees the machine code when it goes


def compile_kernel(kernel: Kernel, layout: Layout, lanes: int) -> Native:
    return _load(to_llvm(kernel, layout, lanes, host().fused), optimise=kernel.until is not None)


def _machine() -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=host().cpu, features=host().features, opt=2, jit=True)


@lru_cache(maxsize=256)
def _load(source: str, optimise: bool) -> Native:
    identity = f"{llvmlite.__version__} {llvm.get_process_triple()} {host()} {optimise}\n{source}"
    path = cache_folder() / "kernels" / hashlib.sha256(identity.encode()).hexdigest()
    code = _read(path)
    if code is None:
        code = _compile(source, optimise)
        _write(path, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return Native(engine.get_function_address("kernel"), engine)


def _compile(source: str, optimise: bool) -> bytes:
    machine, module = _machine(), llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if optimise:  # keeps a loop's rows in registers
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getFunctionPassManager().run(module.get_function("kernel"), builder)
    return machine.emit_object(module)


def _read(path: Path) -> bytes | None:
    """An entry starts with its own checksum, so a damaged one is never run."""
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[DIGEST_BYTES:]).digest() == entry[:DIGEST_BYTES]:
            return entry[DIGEST_BYTES:]
    return None


def _write(path: Path, code: bytes) -> None:
    with suppress(OSError):  # without a cache, the next run compiles again
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
