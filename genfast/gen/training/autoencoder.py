"""Learns a code space, by reconstruction."""

import torch
from torch import Tensor, nn

from genfast.data import Rows

from ..networks.autoencoder import BATCH_SIZE, Decoder, Encoder
from .checkpoints import TrainingLoop
from .optim.adam import CosineAdam

_LR = 3e-3
# Blurs the codes in training, so that codes near a row's own also decode to good rows.
_CODE_NOISE = 0.1


def train_autoencoder(
    encoder: Encoder, decoder: Decoder, code_dim: int, rows: Rows, count: int, loop: TrainingLoop
) -> Tensor:
    """Trains both, then freezes them. Returns each step's loss."""
    both = nn.ModuleList([encoder, decoder]).train()
    adam = CosineAdam(both, _LR, "autoencoder")
    losses = torch.zeros(count, dtype=torch.float32, device=rows.device)

    def reconstruct(batch: Tensor, blur: Tensor, rate: Tensor | float) -> list[Tensor]:
        inputs = encoder.inputs(batch)
        outputs = decoder.outputs(encoder.layers(inputs) + blur)
        if encoder.layout:
            loss = nn.functional.binary_cross_entropy_with_logits(outputs, inputs)
        else:
            loss = nn.functional.mse_loss(outputs, inputs)
        adam.descend(loss, rate)
        return [loss.detach()]

    take_step = loop.graphs.replayed(reconstruct, losses.device, adam.optimizer)
    blur = losses.new_empty(min(len(rows), BATCH_SIZE), code_dim)
    # Its batches are too small to be worth splitting among ranks.
    for step, rate in adam.steps(loop, losses, {"networks": both, "losses": losses}):
        batch = rows.draw(BATCH_SIZE, loop.rng)
        blur.normal_(0, _CODE_NOISE, generator=loop.rng)
        (losses[step],) = take_step(batch, blur, rate)
    both.eval().requires_grad_(False).zero_grad()
    return losses
