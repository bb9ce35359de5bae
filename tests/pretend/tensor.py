"""A tensor that says it is on the pretend GPU, and runs each call on its CPU data."""

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_leaves, tree_map

from tests.pretend import ledger, rules

NAME = "pretend"


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(
            cls, *layout, dtype=held.dtype, device=torch.device(NAME, 0)
        )
        torch._C._set_conj(self, held.is_conj())
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})

    def __repr__(self):
        return f"Pretend({self.held})"

    def __format__(self, spec):
        return repr(self) if self.ndim else format(self.item(), spec)

    def __reduce_ex__(self, protocol):  # checkpoints are read with map_location="cpu"
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        ledger.note("syncs", "tolist")
        return self.held.tolist()

    def numpy(self, *, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError("can't convert pretend:0 device type tensor to numpy. Use Tensor.cpu()")

    def untyped_storage(self):
        return self.held.untyped_storage()

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, value):
        self.held = value.held


def unwrap(value):
    return value.held if isinstance(value, Pretend) else value


def run(op, args, kwargs):
    name = op.overloadpacket.__name__
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    to_host = kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cpu"
    rules.refuse(op, name, args, kwargs, tensors)
    rules.charge(op, name, args, kwargs, tensors, to_host and name == "_to_copy")
    given = {id(unwrap(x)): x for x in tensors} if op._schema.is_mutable else {}
    args, kwargs = tree_map(unwrap, (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    result = op(*args, **kwargs)
    if to_host:
        return result
    if name in rules.EMPTY:
        result.zero_()  # it may stand for the output of a kernel that is only counted

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in given:
            return _follow(given[id(value)], value)
        if not op.is_view:
            ledger.allocate(value)
        return Pretend(value)

    return tree_map(wrap, result)


def _follow(own, held):
    """`own`, in the shape that a call has given its data in place."""
    if isinstance(own, Pretend) and (own.shape, own.stride()) != (held.shape, held.stride()):
        storage = torch.Tensor.untyped_storage(Pretend(held))
        with no_dispatch():
            before = torch._C._meta_in_tls_dispatch_include()
            torch._C._set_meta_in_tls_dispatch_include(True)
            try:
                torch.ops.aten.set_.source_Storage_storage_offset(
                    own, storage, held.storage_offset(), held.shape, held.stride()
                )
            finally:
                torch._C._set_meta_in_tls_dispatch_include(before)
    return own
