"""The ops, found by importing every module that may define one."""

import pkgutil
from importlib import import_module

from pcle_torch import ops
from pcle_torch.ops.dispatch import OPS


def with_backend(backend):
    for module in pkgutil.iter_modules(ops.__path__):
        import_module(f"{ops.__name__}.{module.name}")
    return [op for _, op in sorted(OPS.items()) if backend in op.backends]
