"""Learns an image as a function of its coordinates: python -m examples.fit_image OUT.png"""

import sys

import torch
from matplotlib.image import imsave
from sklearn.datasets import load_sample_image

from genfast.nn import FourierFeatures, FourierLinear

image = torch.tensor(load_sample_image("flower.jpg")[87:343:2, 192:448:2]) / 255
side = torch.linspace(0, 1, len(image))
coordinates = torch.cartesian_prod(side, side).view(len(side), len(side), 2)

features = FourierFeatures(
    2, 2048, lengthscale=0.05, scale_mixture=(1, 4, 8, 8), sampling="quasi-random", seed=0
)
model = FourierLinear(features, 3, seed=0)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
for _ in range(100):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(coordinates), image)
    loss.backward()
    optimizer.step()

print(f"PSNR in dB: {-10 * loss.detach().log10():.1f}")
learned = model(coordinates).detach().clamp(0, 1)
imsave(sys.argv[1] if sys.argv[1:] else "fit_image.png", torch.cat([image, learned], 1).numpy())
