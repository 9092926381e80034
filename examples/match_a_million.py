"""Recovers a shift from a million unpaired rows on each side: python -m examples.match_a_million"""

import torch

from genfast.nn import FourierFeatures, MMDLoss

torch.manual_seed(0)
true_shift = torch.tensor([1.0, -0.5, 0.0, 0.25])
source, target = torch.randn(1_000_000, 4), torch.randn(1_000_000, 4) + true_shift

mmd = MMDLoss(FourierFeatures(4, 256, sampling="quasi-random").fit_scale(target))
shift = torch.zeros(4, requires_grad=True)
optimizer = torch.optim.SGD([shift], lr=4.0)
for step in range(8):
    optimizer.zero_grad()
    loss = mmd(source + shift, target)
    loss.backward()
    optimizer.step()
    print(f"step {step}: MMD² {loss.item():.1e}")

print(f"Error of the shift: {torch.dist(shift, true_shift).item():.4f}")
