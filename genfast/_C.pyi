from typing import TypeAlias

_Projection: TypeAlias = tuple[int, ...]
_Addresses: TypeAlias = list[int]

class Float32Kernels:
    def features(self, p: _Projection, offsets: int, norm: float, out: int, /) -> None: ...
    def features_backward(
        self,
        p: _Projection,
        offsets: int,
        norm: float,
        grad_out: int,
        grads: _Addresses,
        grad_offsets: int,
        /,
    ) -> None: ...
    def contract(
        self,
        p: _Projection,
        rank: int,
        weight: int,
        row_weight: int,
        row_sums: int,
        column_sums: int,
        grads: _Addresses,
        /,
    ) -> None: ...
    def ball_distance_sq(self, p: _Projection, center: int, out: int, /) -> None: ...
    def enclosing_loss(
        self,
        p: _Projection,
        inputs: _Addresses,
        hinge_weight: float,
        hinge_divisor: float,
        unbiased: bool,
        terms: _Addresses,
        grads: _Addresses,
        loss_grads: _Addresses,
        /,
    ) -> None: ...
    def signs(
        self,
        inputs: _Addresses,
        sizes: tuple[int, ...],
        out: int,
        packed: bool,
        out_step: int,
        threads: int,
        /,
    ) -> None: ...

class Float64Kernels(Float32Kernels): ...

threaded: bool

def cpu_kernels() -> dict[str, tuple[Float32Kernels, Float64Kernels]]: ...
