"""Takes Adam's steps in the eigenbases of each weight matrix's gradients.

That is the method of *SOAP: Improving and Stabilizing Shampoo using Adam*, by Nikhil Vyas and
colleagues. Published optimisers keep Python state, which checkpoints and CUDA graphs lose.
"""

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

# A longer side of a matrix is not rotated, since that would cost more than the network's own pass.
_LONGEST_SIDE = 600
_STEPS_BETWEEN_LOOKS, _STEPS_BETWEEN_TURNS, _RATE = 4, 20, 0.1
# It keeps the directions that no gradient has from turning at random.
_RIDGE = 1e-6


class _Side(nn.Module):
    """The basis of a matrix's rows or columns, and their gradients' covariance in that basis."""

    def __init__(self, weight: Tensor, axis: int) -> None:
        super().__init__()
        self.axis, size = axis, weight.flatten(1).shape[axis]
        self.basis = nn.Buffer(torch.eye(size, dtype=torch.float32, device=weight.device))
        self.covariance = nn.Buffer(torch.zeros_like(self.basis))

    def look(self, gradient: Tensor) -> None:
        vectors = gradient.T if self.axis else gradient
        self.covariance.lerp_(vectors @ vectors.T, _RATE)

    def turn(self) -> Tensor:
        """One step of the power iteration. Returns the rotation from the old basis to the new."""
        tiny = torch.finfo(torch.float32).tiny
        scaled = self.covariance / self.covariance.trace().clamp(min=tiny)
        scaled.diagonal().add_(_RIDGE)
        rotation = torch.linalg.qr(scaled).Q
        self.basis.copy_(self.basis @ rotation)
        self.covariance.copy_(rotation.T @ self.covariance @ rotation)
        return rotation


class Eigenbases(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self._sides = {
            weight: [_Side(weight, axis) for axis in (0, 1) if _is_short(weight, axis)]
            for weight in network.parameters()
            if weight.requires_grad and weight.ndim > 1 and weight.is_floating_point()
        }
        # Registered, so that checkpoints hold their state.
        self.sides = nn.ModuleList(side for sides in self._sides.values() for side in sides)

    @torch.no_grad()
    def step(self, optimizer: Optimizer) -> None:
        """The gradients stay rotated, for `follow`."""
        before = {}
        for weight, sides in self._sides.items():
            if weight.grad is not None:
                before[weight] = weight.clone()
                weight.grad.copy_(_rotated(weight.grad, sides, [side.basis for side in sides]))
        optimizer.step()
        for weight, start in before.items():
            sides = self._sides[weight]
            weight.copy_(start + _rotated(weight - start, sides, [side.basis.T for side in sides]))

    @torch.no_grad()
    def follow(self, step: int, optimizer: Optimizer) -> None:
        """Called after each step, outside any graph."""
        for weight, sides in self._sides.items():
            if weight.grad is None or step % _STEPS_BETWEEN_LOOKS:
                continue
            for side in sides:
                side.look(weight.grad.flatten(1).float())
            if step % _STEPS_BETWEEN_TURNS == 0:
                momentum = optimizer.state[weight]["exp_avg"]
                momentum.copy_(_rotated(momentum, sides, [side.turn() for side in sides]))


def _is_short(weight: Tensor, axis: int) -> bool:
    return 1 < weight.flatten(1).shape[axis] <= _LONGEST_SIDE


def _rotated(tensor: Tensor, sides: list[_Side], bases: list[Tensor]) -> Tensor:
    matrix = tensor.flatten(1).float()
    for side, basis in zip(sides, bases, strict=True):
        matrix = matrix @ basis if side.axis else basis.T @ matrix
    return matrix.view(tensor.shape)
