"""The ops as Triton kernels. Only the dispatcher imports these, as Triton may be absent."""
