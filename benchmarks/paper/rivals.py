"""A tuned GAN for grey images, which trains for a given time, and the paper's small GAN."""

import itertools
import math
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim import Adam
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn

from genfast.gen.networks import Adapter

from .judge import Images

Sampler = Callable[[int], Tensor]


@torch.no_grad()
def as_bytes(sample: Sampler, count: int) -> Images:
    return (255 * sample(count)[:, 0]).round().byte().numpy()


def _gan_step(real: Tensor, fake: Tensor, critic: nn.Module, optimizers: list[Adam]) -> None:
    """The non-saturating loss. `optimizers` are the generator's and the critic's."""
    for_generator, for_critic = optimizers
    for_critic.zero_grad()
    (softplus(-critic(real)).mean() + softplus(critic(fake.detach())).mean()).backward()
    for_critic.step()
    for_generator.zero_grad()
    critic.requires_grad_(False)
    softplus(-critic(fake)).mean().backward()
    critic.requires_grad_(True)
    for_generator.step()


def _for_seconds(seconds: float, optimizers: list[Adam], lr: float) -> Iterator[float]:
    """The share of the CPU time that has passed, with the cosine decay that GEN has too."""
    started = time.process_time()
    while (share := (time.process_time() - started) / seconds) < 1:
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = (
                lr * min(1, 100 * share) * (1 + math.cos(math.pi * share)) / 2
            )
        yield share


class _Critic(nn.Module):
    """A DCGAN's, which collapses without either batch norm. A group has a bias in the first
    layer. Given to the last one, as a projection or a bias, the groups make training collapse."""

    groups: Tensor

    def __init__(self, side: int, width: int, groups: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, width, 4, 2, 1)
        self.biases = nn.Parameter(torch.zeros(groups, width, 1, 1))
        self.rest = nn.Sequential(
            *(nn.LeakyReLU(0.2), nn.Conv2d(width, 2 * width, 4, 2, 1), nn.BatchNorm2d(2 * width)),
            *(nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(2 * width * (side // 4) ** 2, 128)),
            *(nn.BatchNorm1d(128), nn.LeakyReLU(0.2), nn.Linear(128, 1)),
        )

    def forward(self, images: Tensor) -> Tensor:
        first = self.first(images)
        return self.rest(first + self.biases[self.groups] if len(self.biases) > 1 else first)


def gan_of(
    generator: nn.Sequential,
    noise_dim: int,
    images: Tensor,
    seconds: float,
    lr: float,
    width: int,
    clusters: Tensor | None = None,
    batch_size: int = 64,
) -> Sampler:
    """The images' `clusters` reach the generator through its noise, as they do in GEN."""
    groups = torch.zeros(len(images), dtype=torch.int64) if clusters is None else clusters
    adapter = Adapter(cluster_sizes=() if clusters is None else clusters.bincount().tolist())
    critic = _Critic(images.shape[-1], width, int(groups.max()) + 1)

    def draw(count: int) -> tuple[Tensor, Tensor]:
        """Some images' places, and noise for their groups."""
        places = torch.randint(len(images), (count,))
        return places, adapter.shifted(torch.randn(count, noise_dim), groups[places])

    averaged = AveragedModel(generator, multi_avg_fn=get_ema_multi_avg_fn(0.99))
    optimizers = [Adam(n.parameters(), betas=(0.5, 0.99), fused=True) for n in (generator, critic)]
    for _ in _for_seconds(seconds, optimizers, lr):
        places, noise = draw(batch_size)
        real, critic.groups = (
            images[places].movedim(1, 3).contiguous().movedim(3, 1),
            groups[places],
        )
        _gan_step(2 * real - 1, 2 * generator(noise) - 1, critic, optimizers)
        averaged.update_parameters(generator)
    update_bn([draw(128)[1] for _ in range(300)], averaged)
    return lambda n: averaged.eval()(draw(n)[1])


def papers_gan(data: Tensor, steps: int, batch_size: int = 512) -> Iterator[nn.Module]:
    """20 softplus units on uniform noise, against 3 × 40 tanh units. Yields after each step."""
    dims = data.shape[1]
    generator = nn.Sequential(nn.Linear(dims, 20), nn.Softplus(), nn.Linear(20, dims))
    hidden = [(nn.Linear(*pair), nn.Tanh()) for pair in itertools.pairwise([dims, 40, 40, 40])]
    critic = nn.Sequential(*itertools.chain(*hidden), nn.Linear(40, 1))
    optimizers = [Adam(n.parameters(), 1e-3, (0.5, 0.999), fused=True) for n in (generator, critic)]
    for _ in range(steps):
        fake = generator(torch.empty(batch_size, dims).uniform_(-1, 1))
        _gan_step(data[torch.randint(len(data), (batch_size,))], fake, critic, optimizers)
        yield generator
