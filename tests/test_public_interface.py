import inspect
import os
import pydoc
import subprocess
import sys
import typing

import pytest
import xarray

import rxdsl


def list_public_objects():
    objects = {name: getattr(rxdsl, name) for name in rxdsl.__all__ if name != "__version__"}
    for class_name in ("Study", "Results", "StudyError"):
        for name, member in vars(objects[class_name]).items():
            function = member.fget if isinstance(member, property) else member
            if inspect.isfunction(function) and name == function.__name__:
                objects[f"{class_name}.{name}"] = function
    return objects


def test_public_names_can_be_introspected():
    for name, public_object in list_public_objects().items():
        inspect.signature(public_object)
        typing.get_type_hints(public_object)
        assert name.split(".")[-1] in pydoc.render_doc(public_object, renderer=pydoc.plaintext)
    assert "open_results" in pydoc.render_doc(rxdsl, renderer=pydoc.plaintext)
    assert typing.get_type_hints(rxdsl.Study.run)["return"] is rxdsl.Results
    assert inspect.signature(rxdsl.Study.simulate).return_annotation is xarray.DataArray


def test_numba_disable_jit_applies_only_to_the_callers_functions(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import inspect, numba, rxdsl
from rxdsl.engines.intrinsics import compiled, lowest_bit

print(compiled(lambda mask: max(lowest_bit(mask), 1))(8))  # not in any cache
study = rxdsl.parse("species { X = 1 }\\nreactions { X -> 0 @ k = 1 }")
print(study.simulate([1]).item())
print(inspect.isfunction(numba.njit(lambda: 0)))
""")
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, script], env=environment, text=True)
    bit_index, amount, is_python_function = output.split()
    assert bit_index == "3"
    assert float(amount) == pytest.approx(0.36787944, rel=1e-5)  # exp(-1), at rtol = 1e-7
    assert is_python_function == "True"
