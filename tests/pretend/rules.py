"""What CUDA refuses, and what each torch call costs there.

A call that is not a view is one launch, which is a lower bound on its kernels.
"""

import torch

from tests.pretend.ledger import note

EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
FREE = EMPTY | {"_unsafe_view", "lift_fresh", "_local_scalar_dense", "is_same_size", "resize_"}
SYNCS = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount"),
    *("_unique2", "unique_dim", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd"),
}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
PRODUCTS = {"mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "_cdist_forward"}
CONVOLUTIONS = {"convolution", "convolution_backward"}
FLOAT_ONLY = {
    *(PRODUCTS | CONVOLUTIONS),
    *("mv", "addmv", "dot", "avg_pool2d", "max_pool2d_with_indices"),
    *("_upsample_bilinear2d_aa", "upsample_bilinear2d"),
}
ATOMIC = {"scatter_add", "scatter_add_", "index_add", "index_add_", "grid_sampler_2d_backward"}


def on_host(tensor):
    return tensor.device.type == "cpu"


def refuse(op, name, args, kwargs, tensors):
    hosts = [x for x in tensors if on_host(x)]
    if (
        hosts
        and name not in ("copy_", "_to_copy")
        and _mixes_devices(op, name, args, kwargs, hosts)
    ):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {op}")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found 'cpu', in {op}")
    if name in FLOAT_ONLY and not (tensors[0].is_floating_point() or tensors[0].is_complex()):
        raise RuntimeError(f'"{name}_cuda" not implemented for {tensors[0].dtype}')
    known = torch.version.cuda and op.namespace in ("aten", "mkldnn")
    if known and not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CUDA"):
        raise NotImplementedError(f"{op} has no CUDA kernel")


def _mixes_devices(op, name, args, kwargs, hosts):
    """Indices may come from the host, and so may the scalars of elementwise calls."""
    if name in INDEXING:
        return on_host(args[0]) or (name != "index" and on_host(args[2]) and args[2].ndim > 0)
    written = kwargs.get("out", args[0] if name.endswith("_") else None)
    takes_scalars = torch.Tag.pointwise in op.tags or name in ("fill_", "masked_fill_", "div_")
    return not takes_scalars or any(x.ndim or x is written for x in hosts)


def charge(op, name, args, kwargs, tensors, to_host):
    if op.is_view:
        return
    if name == "copy_" and on_host(args[1]) and args[1].ndim:
        upload(args[1], len(args) > 2 and args[2])
    elif to_host or (name == "copy_" and on_host(args[0])):
        note("syncs", "cpu()")
    elif name in SYNCS:
        note("syncs", name.replace("_local_scalar_dense", "item"))
    elif name == "repeat_interleave" and kwargs.get("output_size") is None:
        note("syncs", name)
    elif name in INDEXING:
        _charge_indices(name, args)
    if name in FREE or to_host:
        return
    note("launches")
    if name in ATOMIC and tensors[0].is_floating_point():
        note("unordered sums", name)
    if tensors and tensors[0].dtype == torch.float32 and _allows_tf32(name):
        note("TF32", name)


def _charge_indices(name, args):
    indices = [index for index in args[1] if index is not None]
    fills = name != "index" and args[2].numel() == 1 and on_host(args[2]) and len(indices) == 1
    if not fills and any(i.dtype == torch.bool and not on_host(i) for i in indices):
        note("syncs", "mask index")
    for index in filter(on_host, indices):
        upload(index, False)


def _allows_tf32(name):
    if name in CONVOLUTIONS:
        return torch.backends.cudnn.conv.fp32_precision == "tf32"
    return name in PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32"


def upload(source, non_blocking):
    """A blocking upload makes the host wait for all the work that is queued."""
    if not non_blocking:
        note("blocking uploads")
    note("bytes uploaded", amount=source.nbytes)
