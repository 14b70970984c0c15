"""Small Core ML models, made with coremltools' own builder."""

import numpy as np
import pytest

ct = pytest.importorskip("coremltools")
mil = ct.converters.mil.mil
mb, types = mil.Builder, mil.types


def convert(build, specs, target=ct.target.iOS18, **options):
    """`specs` maps each argument of `build` to a placeholder. Nothing is optimised away unless asked."""
    program = mil.Program()
    with mil.Function(specs, opset_version=target) as function:
        results = build(**function.inputs)
        function.set_outputs(list(results) if isinstance(results, list | tuple) else [results])
        program.add_function("main", function)
    options.setdefault("pass_pipeline", ct.PassPipeline.EMPTY)
    if target > ct.target.iOS14:
        options.setdefault("compute_precision", ct.precision.FLOAT32)
    return ct.convert(program, minimum_deployment_target=target, skip_model_load=True, **options)


def convert_to_fp16(build, specs, **options):
    """As users convert: with every default pass."""
    return convert(build, specs, pass_pipeline=None, compute_precision=ct.precision.FLOAT16, **options)


def spec(*shape, dtype=np.float32):
    sizes = [mil.get_new_symbol() if size is None else size for size in shape]
    return mb.TensorSpec(tuple(sizes), types.numpy_type_to_builtin_type(np.dtype(dtype)))


def evaluate(build, *arrays, target=ct.target.iOS18):
    """What coremltools itself computes for operators on constants."""
    with mil.Function({}, opset_version=target):
        results = build(*(mb.const(val=array.copy()) for array in arrays))
        results = results if isinstance(results, list | tuple) else [results]
        return [each.op.materialized_val_inference() if each.val is None else each.val for each in results]
