"""A second device, whose numbers lie on the CPU, and which refuses what CUDA does.

That is: an operator on tensors of both devices, a random generator of the other device, and NumPy.
A device cannot be unregistered, so use this in a process of its own.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "other"
_aten, _CpuGenerator = torch.ops.aten, torch.Generator
_COPIES = _aten.copy_.default, _aten._to_copy.default
_INDEXING = "index", "index_put", "index_put_", "_index_put_impl_"
_libraries = []


class OnOther(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, **layout, dtype=values.dtype, device=f"{NAME}:0"
        )
        tensor.on_cpu = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})

    def __repr__(self):
        return f"OnOther({self.on_cpu})"

    def numpy(self, force=False):
        if not force:
            raise TypeError("copy the tensor to the CPU first")
        return self.on_cpu.numpy(force=True)

    def tolist(self):
        return self.on_cpu.tolist()


def _run(op, *args, **kwargs):
    given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    if op.overloadpacket.__name__ in _INDEXING and isinstance(args[0], OnOther):
        checked = args[2:3]
    else:
        checked = () if op in _COPIES else given
    if any(t.ndim and not isinstance(t, OnOther) for t in checked):
        raise RuntimeError(f"{op} expected all tensors to be on the same device")
    target = kwargs.get("device")
    if target is not None:
        kwargs["device"] = torch.device("cpu")
    wrappers = {id(getattr(t, "on_cpu", t)): t for t in given}
    args, kwargs = tree_map_only(OnOther, lambda t: t.on_cpu, (args, kwargs))
    result = op(*args, **kwargs)
    if target is not None and target.type == "cpu":
        return result

    def wrapped(t):
        if not isinstance(t, torch.Tensor):
            return t
        return wrappers[id(t)] if id(t) in wrappers and op._schema.is_mutable else OnOther(t)

    return tree_map(wrapped, result)


class _AnyGenerator(type(_CpuGenerator)):
    def __instancecheck__(cls, value):
        return isinstance(value, _CpuGenerator)


class _Generator(_CpuGenerator, metaclass=_AnyGenerator):
    """A real one for another device would need C++."""

    def __new__(cls, device="cpu"):
        return _CpuGenerator.__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    device = property(lambda self: self._device)


class _BeforeDispatch(torch.overrides.TorchFunctionMode):
    """Makes new tensors, and checks a generator's device, which its operator cannot see."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            kwargs = {"dtype": args[0].dtype, "device": args[0].device} | kwargs
            function, args = torch.tensor, args[1:]
        is_new = not any(map(torch.is_tensor, args)) and function is not torch.device
        if is_new and str(kwargs.get("device")).startswith(NAME):
            made = function(*args, **kwargs | {"device": "cpu"})
            result = OnOther(made.detach()).requires_grad_(made.requires_grad)
        else:
            result = function(*args, **kwargs)
        if (rng := kwargs.get("generator")) and rng.device.type != result.device.type:
            raise RuntimeError(f"expected a generator on {result.device}, not on {rng.device}")
        return result


def install():
    _setup_privateuseone_for_python_backend(NAME)
    library = torch.library.Library("_", "IMPL")
    library.fallback(_run, "PrivateUse1")
    _libraries.append(library)
    torch.Generator = _Generator
    _BeforeDispatch().__enter__()
