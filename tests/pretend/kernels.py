"""Triton kernels on the pretend GPU.

The real wrappers run, and their torch calls and launches are counted. With
`PCLE_KERNELS=interpret` the kernels run too. Otherwise a launch does nothing, as the interpreter
is too slow for full sizes, and values and gradients come from the op's CPU form, uncounted.
"""

import inspect
import os
from functools import partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from pcle_torch.ops import dispatch
from tests.pretend import ledger
from tests.pretend.tensor import NAME, Pretend, unwrap

BUILD_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion"}
_real_kernel = dispatch.Op.kernel


def install():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it as it is imported
    from pcle_torch.ops.cuda import launching

    dispatch.TRITON_DEVICES.add(NAME)
    dispatch.TENSOR_TYPES.add(Pretend)
    launching.start, dispatch.Op.kernel = partial(_start, launching.start), _kernel


def _start(real_start, kernel, grid, args, options):
    name, interpreting = kernel.fn.__name__, dispatch.mode() == "interpret"
    there = [isinstance(x, Pretend) for x in tree_leaves((args, options)) if isinstance(x, Tensor)]
    if interpreting and not any(there):
        return real_start(kernel, grid, args, options)
    if not all(there):
        raise dispatch.KernelError(f"{name} cannot reach a CPU tensor")
    if grid[0] >= 2**31 or max(grid[1:], default=0) > 65_535:
        raise dispatch.KernelError(f"{name} has too large a grid, {grid}")
    named = {key: value for key, value in options.items() if key not in BUILD_OPTIONS}
    inspect.signature(kernel.fn).bind(*args, **named)
    ledger.note("launches", name)
    if interpreting:
        real_start(kernel, grid, *tree_map(unwrap, (args, options)))


def _kernel(op, backend):
    kernel = _real_kernel(op, backend)
    return kernel if backend == "cpu" else partial(_stand_in, op, kernel)


def _stand_in(op, wrapper, *args, **kwargs):
    """Run the wrapper for its cost, and give its outputs the CPU's values."""
    if dispatch.mode() == "interpret":
        return wrapper(*args, **kwargs)
    inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor) and x.requires_grad]
    inputs = list({id(x): x for x in inputs}.values()) if torch.is_grad_enabled() else []
    twins = {id(x): x.held.detach().requires_grad_() for x in inputs}
    slopes = {}
    gated = {id(x): _gate(x, slopes) for x in inputs}
    found = _call(wrapper, lambda x: gated.get(id(x), x), args, kwargs)
    if found is NotImplemented:
        return found
    values = _call(partial(_on_cpu, op), lambda x: twins.get(id(x), unwrap(x)), args, kwargs)
    for output, value in zip(tree_leaves(found), tree_leaves(values), strict=True):
        if (output.shape, output.dtype) != (value.shape, value.dtype):
            raise dispatch.KernelError(f"{op.name} gives {output.dtype} {tuple(output.shape)}")
        output.held.detach().copy_(value.detach())
        if output.requires_grad and value.requires_grad:
            output.register_hook(partial(_pass_back, value, twins, slopes))
    return found


def _call(form, change, args, kwargs):
    return form(*map(change, args), **{key: change(value) for key, value in kwargs.items()})


def _on_cpu(op, *args, **kwargs):
    compiled = "cpu" in op.backends and find_spec("numba")
    result = _real_kernel(op, "cpu")(*args, **kwargs) if compiled else NotImplemented
    return op.plain(*args, **kwargs) if result is NotImplemented else result


def _gate(tensor, slopes):
    """A view of an input, whose gradient from the wrapper is replaced by the CPU's."""
    view, key = tensor.view_as(tensor), id(tensor)
    view.register_hook(lambda own: Pretend(slopes.pop(key)) if key in slopes else own)
    return view


def _pass_back(value, twins, slopes, upstream):
    if upstream is None:
        return
    found = torch.autograd.grad(
        value, list(twins.values()), upstream.held, retain_graph=True, allow_unused=True
    )
    for key, slope in zip(twins, found, strict=True):
        if slope is not None:
            slopes[key] = slopes.get(key, 0) + slope
