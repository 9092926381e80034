"""Scores generated images in the feature space of a classifier that it trains on real ones."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors
from torch import Tensor, nn

from genfast._utils.tensors import seeded_weights

Images = NDArray[np.uint8]

COUNT = 5000
_NEIGHBOURS, _FEATURES, _STEPS, _BATCH_SIZE, _CHECKED_FOR_COPIES = 5, 64, 2000, 128, 1000


class Judge:
    """For grey images. The held-out ones are the reference, and no model sees the classifier."""

    def __init__(self, images: Images, labels: NDArray[np.integer], held_out: Images) -> None:
        classes, targets = np.unique(labels, return_inverse=True)
        self._classes = classes
        self._network = _classifier(as_floats(images), torch.from_numpy(targets), len(classes))
        self._held_out = held_out[np.random.default_rng(0).permutation(len(held_out))[:COUNT]]
        self._real, _ = self._see(self._held_out)

    def frechet(self, samples: Images) -> float:
        fake, _ = self._see(samples)
        first, second = np.cov(fake.T), np.cov(self._real.T)
        shift = np.square(fake.mean(0) - self._real.mean(0)).sum()
        # By eigenvalues, since a dead feature leaves the product without a safe square root.
        root_trace = np.sqrt(np.linalg.eigvals(first @ second).real.clip(0)).sum()
        return float(shift + np.trace(first + second) - 2 * root_trace)

    def agreement(self, samples: Images, labels: NDArray[np.integer]) -> float:
        """The share of samples in which the classifier sees these labels."""
        return float(np.mean(self._classes[self._see(samples)[1]] == labels[:COUNT]))

    def scores(self, samples: Images, training: Images) -> dict[str, str]:
        fake, classes = self._see(samples)
        novelty = _nearest(samples, training) / _nearest(self._held_out, training)
        rarest = np.bincount(classes, minlength=len(self._classes)).min() / len(fake)
        return {
            "Fréchet": f"{self.frechet(samples):.1f}",
            "precision": f"{_covered(fake, self._real):.3f}",
            "recall": f"{_covered(self._real, fake):.3f}",
            "rarest class": f"{rarest:.3f}",
            "novelty": f"{novelty:.2f}",
        }

    @torch.no_grad()
    def _see(self, images: Images) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        features = torch.cat([self._network[:-1](p) for p in as_floats(images[:COUNT]).split(500)])
        return features.double().numpy(), self._network[-1](features).argmax(1).numpy()


def as_floats(images: Images) -> Tensor:
    return torch.tensor(images)[:, None] / 255


def _classifier(images: Tensor, labels: Tensor, classes: int) -> nn.Sequential:
    with seeded_weights(0):
        layers: list[nn.Module] = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU()]
        layers += [nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten(), nn.LazyLinear(_FEATURES)]
        network = nn.Sequential(*layers, nn.ReLU(), nn.Linear(_FEATURES, classes))
        network(images[:1])
        optimizer = torch.optim.Adam(network.parameters(), 2e-3)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
        for batch in torch.randint(len(images), (_STEPS, _BATCH_SIZE)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
            decay.step()
    return network


def _covered(points: NDArray[np.float64], others: NDArray[np.float64]) -> float:
    """The share of points no farther from one of the others than its own fifth neighbour is."""
    reach = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(others).kneighbors()[0][:, -1]
    distances = torch.cdist(torch.from_numpy(points), torch.from_numpy(others)).numpy()
    return float((distances <= reach).any(axis=1).mean())


def _nearest(images: Images, training: Images) -> float:
    some, seen = (as_floats(part).flatten(1) for part in (images[:_CHECKED_FOR_COPIES], training))
    return float(torch.cdist(some, seen).amin(1).median())
