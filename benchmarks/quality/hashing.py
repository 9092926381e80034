"""The recall of sign projections on unit-length vectors, beside faiss's hash.

    python -m benchmarks.quality.hashing VECTORS.npy ...

Each file's rows are flattened, scaled to unit length and shuffled. Recall is the share of a query's
ten nearest rows that are also its ten nearest in Hamming distance.
"""

import sys
from pathlib import Path

import faiss
import numpy as np
import torch
from torch import Tensor

from benchmarks.harness.tables import markdown, verdict
from genfast import functional as F
from genfast.io import arrays
from genfast.nn import SignProjection

_QUERIES, _MOST_ROWS, _NEIGHBORS = 1000, 20_000, 10


def recalls(vectors: Tensor, bits: int) -> dict[str, float]:
    rows = torch.nn.functional.normalize(vectors.flatten(1).float())
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    count, dims = min(_QUERIES, len(rows) // 5), rows.shape[1]
    rows, found = rows[: count + _MOST_ROWS], {}
    exact = (rows[:count] @ rows[count:].T).topk(_NEIGHBORS).indices.numpy()
    layers = {
        "default": SignProjection(dims, bits, seed=0),
        "`through_origin=False`": SignProjection(dims, bits, through_origin=False, seed=0),
        "fit_planes": SignProjection(dims, bits, seed=0).fit_planes(rows[count:]),
    }
    codes = {
        name: F.sign_projection(rows, layer.normals, layer.offsets, packed=True).numpy()
        for name, layer in layers.items()
    }
    for name, learns in ("faiss", False), ("faiss, trained thresholds", True):
        (theirs := faiss.IndexLSH(dims, bits, True, learns)).train(rows[count:].numpy())
        codes[name] = theirs.sa_encode(rows.numpy())
    for name, packed in codes.items():
        (index := faiss.IndexBinaryFlat(bits)).add(packed[count:])
        nearest = index.search(packed[:count], _NEIGHBORS)[1]
        found[name] = float(np.mean((exact[:, :, None] == nearest[:, None]).any(2)))
    return found


if __name__ == "__main__":
    lines = []
    for path in map(Path, sys.argv[1:] or sys.exit(__doc__)):
        for bits in 64, 256, 1024:
            shares = recalls(torch.tensor(arrays.read(path, None)), bits)
            best = max(share for name, share in shares.items() if "faiss" in name)
            cells = {name: f"{share:.3f}" for name, share in shares.items()}
            met = verdict("≥ faiss", shares["fit_planes"] >= best)
            lines.append({"vectors": path.stem, "bits": str(bits), **cells, "target": met})
    print(markdown(lines))
