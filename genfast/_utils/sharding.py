"""What a layer needs under torch's `fully_shard`, which makes its parameters DTensors."""

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Method = TypeVar("Method", bound=Callable[..., Tensor])

_FULLY_SHARD = "torch.distributed.fsdp._fully_shard"
_meshes: weakref.WeakKeyDictionary[torch.nn.Module, Any] = weakref.WeakKeyDictionary()


class ShardableModule(torch.nn.Module):
    """When it is sharded, it takes the first rank's tensors, and its scalars take the shape (1,).

    `fully_shard` leaves each rank its own buffers, such as random frequencies. It also refuses
    scalars. Giving them a dimension for good would break the programs that read them, and the
    optimiser state that users have saved.
    """

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        # `fully_shard` has no hook: this call is the only notice that a module gets.
        if not torch.compiler.is_compiling() and (mesh := _mesh_being_applied()):
            _meshes[self] = mesh
            parameters = [each for each in self._parameters.values() if each is not None]
            for parameter in parameters:
                if parameter.ndim == 0:
                    parameter.data, parameter.grad = parameter.data[None], None
            self._follow_first_rank([*parameters, *self.buffers(recurse=False)])
        return super().named_parameters(*args, **kwargs)

    @torch.no_grad()
    def _follow_first_rank(self, tensors: Iterable[Tensor]) -> None:
        """All ranks of a sharded module must call this together."""
        if self not in _meshes:
            return
        from torch.distributed.tensor import distribute_tensor

        for tensor in tensors:
            if not (tensor.is_meta or is_sharded(tensor)):
                tensor.copy_(distribute_tensor(tensor.detach(), _meshes[self]).to_local())

    def _when_wrapped(self, wrapper: Any) -> None:
        """DistributedDataParallel would not do this under broadcast_buffers=False."""
        for buffer in self.buffers(recurse=False):
            torch.distributed.broadcast(buffer, group=wrapper.process_group, group_src=0)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Takes a scalar into a sharded parameter. torch itself does the reverse."""
        for name, parameter in self._parameters.items():
            saved: Any = state.get(prefix + name)
            is_scalar = isinstance(saved, Tensor) and not saved.ndim
            if is_scalar and parameter is not None and is_sharded(parameter):
                whole = saved.to_local() if is_sharded(saved) else saved
                state[prefix + name] = _sharded_like(parameter, whole)
        super()._load_from_state_dict(state, prefix, *rest)


def _mesh_being_applied() -> Any:
    """The device mesh of the `fully_shard` that has called our caller, if one has."""
    frame = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    while frame and frame.f_globals.get("__name__", "").startswith(_FULLY_SHARD):
        if frame.f_code.co_name == "fully_shard":
            return frame.f_locals["mesh"]
        frame = frame.f_back
    return None


def like_forward(method: Method) -> Method:
    """A sharded module gathers its parameters for this method, as it does for `forward`."""
    name = method.__name__

    @functools.wraps(method)
    def run(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Tensor:
        if not hasattr(type(module), "_get_fsdp_state") or name in vars(module):
            return method(module, *args, **kwargs)
        from torch.distributed.fsdp import register_fsdp_forward_method

        register_fsdp_forward_method(module, name)
        return getattr(module, name)(*args, **kwargs)

    return cast(Method, run)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


def fill(tensor: Any, values: Tensor) -> None:
    """Copies the values in; or this rank's part of them, if the tensor is sharded."""
    tensor.copy_(_sharded_like(tensor, values) if is_sharded(tensor) else values)


def _sharded_like(tensor: Any, values: Tensor) -> Tensor:
    from torch.distributed.tensor import distribute_tensor

    layout = tensor.device_mesh, tensor.placements
    return distribute_tensor(values.detach().reshape(tensor.shape), *layout, src_data_rank=None)
