"""Records what a release promises: its public signatures, and pickles of its objects.

With that release first on the module path, `python tests/releases/record.py COMMIT` writes both
into tests/saved. It uses public names only, and skips objects that the release cannot make.
`python tests/releases/record.py LABEL PREFIX...` writes only the pickles whose names begin so.
"""

import functools
import importlib
import inspect
import io
import json
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import torch

import genfast

SAVED = Path(__file__).parent.parent / "saved"
MODULES = "genfast", "genfast.functional", "genfast.nn", "genfast.sklearn"
X = np.sin(np.arange(120.0) ** 2).reshape(40, 3)


def signatures():
    """Each public function, class, method and command, with its parameters in order."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = _parameters(value)
            for owner in inspect.getmro(value) if inspect.isclass(value) else ():
                names = vars(owner) if owner.__module__.startswith("genfast") else ()
                for member in (n for n in names if not n.startswith(("_", "set_"))):
                    found[f"{path}.{member}"] = _parameters(getattr(value, member))
    return found | _commands()


def _parameters(value):
    parameters = inspect.signature(value).parameters.values() if callable(value) else ()
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
        for p in parameters
    ]


def _commands():
    from typer.main import get_command

    from genfast.cli import app

    return {
        f"genfast {name}": [
            [spelling, *_meaning(p)]
            for p in command.params
            for spelling in p.opts + p.secondary_opts
        ]
        for name, command in get_command(app).commands.items()
    }


def _meaning(parameter):
    kind = "POSITIONAL_ONLY" if parameter.param_type_name == "argument" else "KEYWORD_ONLY"
    types = get_args(annotation := parameter.type_descriptor.annotation) or [annotation]
    takes = [getattr(each, "__name__", each) for each in types] + ["repeated"] * parameter.multiple
    return kind, "required" if parameter.required else repr(parameter.default), takes


def outputs(thing):
    """Lists of plain values that depend on all of an object's state."""
    x = torch.tensor(X[:5], dtype=torch.float32)
    if isinstance(thing, genfast.GEN):
        samples = thing.sample(4, seed=0)
        cells = pd.DataFrame(np.asarray(samples).reshape(4, -1)[:, :50]).fillna(-1).to_numpy()
        results = [cells, thing.score(samples), thing.history["matching"]]
        results += [[type(samples).__name__, str(np.asarray(samples).dtype)]]
    elif hasattr(thing, "dense"):
        results = [thing.dense()]
    elif isinstance(thing, torch.nn.Module):
        inputs = (x, x + 1) if type(thing).__name__ == "MMDLoss" else (x,)
        results = [thing(*inputs).detach()]
    elif hasattr(thing, "noise_std_"):
        results = thing.predict(2 * X[:5], return_std=True)
    else:
        methods = "decision_function", "transform", "predict_proba"
        results = [getattr(thing, name)(X[:5]) for name in methods if hasattr(thing, name)]
    return [[*map(_plain, np.asarray(result).ravel().tolist())] for result in results]


def _plain(cell):
    return cell if isinstance(cell, str | int | float) else str(cell)


def _gen(data, y=None, **settings):
    steps = {"num_frequencies": 8, "ball_steps": 3, "generator_steps": 3, "batch_size": 8}
    model = genfast.GEN(seed=0, **steps, **settings).fit(data, y)
    # Large weights repeat their first values, so that they compress.
    for network in model.generator, getattr(model._fitted, "encoder", None):
        for weight in network.parameters() if network else ():
            if weight.numel() > 2000:
                flat = weight.data.view(-1)
                flat.copy_(flat[torch.arange(len(flat)) % 61])
    return model


def _table():
    frame = pd.DataFrame((X * 50).round(), columns=["a", "b", "c"])
    kinds = {"kind": ["owl", "hen"] * 20, "home": ["wood", "farm"] * 20}
    return frame.assign(total=frame.a + frame.b, c=frame.c.where(frame.a > -30), **kinds)


def _kinds():
    """A column of each kind, with formats, trends, a formula and a lookup."""
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(10**6, size=80), "min")
    wait, price = pd.to_timedelta(rng.integers(9000, size=80), "s"), rng.gamma(2, 900, 80).round(2)
    town, parts = rng.choice([*"ABCD"], 80), rng.integers(500, size=(2, 80))
    columns = {
        "start": start,
        "end": start + wait,
        "wait": wait,
        "day": start.strftime("%d %b %Y"),
        "lap": [
            f"{m}:{s:02}:00" for m, s in zip(rng.integers(30, size=80), parts[0] % 60, strict=True)
        ],
        "price": [f"${each:,.2f}" for each in price],
        "a": parts[0],
        "b": parts[1],
        "total": parts.sum(0) + rng.integers(3, size=80),
        "id": range(1000, 1080),
        "key": [f"AB-{each:05}" for each in rng.permutation(10**5)[:80]],
        "note": [" ".join(rng.choice(["we", "saw", "an", "old", "grey", "owl"], 7)) for _ in town],
        "town": town,
        "land": np.where(town < "C", "north", "south"),
    }
    return pd.DataFrame(columns)


def _loaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        return genfast.load(folder)


@functools.cache
def _kriged():
    """A random walk along the first column, over the range that `outputs` asks about."""
    rows, kind = np.zeros((300, 3)), importlib.import_module("genfast.sklearn").FourierGPRegressor
    rows[:, 0], walk = np.linspace(-2, 2, 300), np.random.default_rng(0).normal(size=300).cumsum()
    return kind(random_state=0).fit(rows, walk)


def _on_raw_cells():
    """Solved exactly, with an empty cell."""
    kind = importlib.import_module("genfast.sklearn").FourierGPRegressor
    return kind(random_state=0).fit(np.where(X > 0.99, np.nan, X), X[:, 0] * (X[:, 1] > 0))


def makers():
    nn, images = genfast.nn, np.random.default_rng(0).integers(256, size=(20, 32, 32, 3))
    images, coded = images.astype(np.uint8), {"autoencoder_steps": 2}

    def features(**options):
        return nn.FourierFeatures(3, 5, seed=0, **options)

    def ball():
        layer = nn.EnclosingBall(features(learn_scale="shape"))
        layer.fit_center(torch.tensor(X, dtype=torch.float32))
        return layer

    def estimator(name, y=None, **options):
        kind = getattr(importlib.import_module("genfast.sklearn"), name)
        return kind(random_state=0, **options).fit(X, y)

    return {
        "FourierFeatures": lambda: features(learn_scale=True),
        "FourierFeatures-matern": lambda: features(
            kernel="matern", smoothness=2.5, cosine_only=True
        ),
        "FourierFeatures-hadamard": lambda: features(sampling="hadamard"),
        "HadamardFrequencies": lambda: genfast.HadamardFrequencies(3, 5, seed=0),
        "FourierLinear": lambda: nn.FourierLinear(features(), 2, seed=0),
        "EnclosingBall": ball,
        "MMDLoss": lambda: nn.MMDLoss(features()),
        "SignProjection": lambda: nn.SignProjection(3, 5, seed=0),
        "sklearn-RBFSampler": lambda: estimator("RBFSampler", n_components=6),
        "sklearn-SVDD": lambda: estimator("SVDD", n_components=64, gamma=0.5),
        "sklearn-SignProjection": lambda: estimator("SignProjection", method="hull", n_planes=6),
        "sklearn-GPRegressor": lambda: estimator("FourierGPRegressor", X[:, 0], n_components=16),
        "sklearn-kriging": _kriged,
        "sklearn-GPExact": _on_raw_cells,
        "sklearn-GPClassifier": lambda: estimator(
            "FourierGPClassifier", X[:, 0] > 0, n_components=16
        ),
        "GEN-array": lambda: _gen(X),
        "GEN-tensor": lambda: _gen(torch.tensor(X), sampling="hadamard"),
        "GEN-own": lambda: _gen(X, generator=torch.nn.Linear(16, 3)),
        "GEN-table": lambda: _gen(_table()),
        "GEN-kinds": lambda: _gen(_kinds(), likelihood_steps=3, trained_frequencies=4),
        "GEN-loaded": lambda: _loaded(_gen(X, ["a", "b"] * 20)),
        "GEN-encoder": lambda: _gen(X, encoder=torch.nn.Linear(3, 2)),
        "GEN-bytes": lambda: _gen(images[:, :8, :8, 0]),
        "GEN-codes": lambda: _gen(images[:, :12, :12, 0], code_dim=2, **coded),
        "GEN-1d": lambda: _gen(X[:, 0], preset="1d"),
        "GEN-conv": lambda: _gen(images, preset="conv", **coded),
    }


def main(commit, *prefixes):
    with zipfile.ZipFile(SAVED / f"pickles-{commit}.zip", "w", zipfile.ZIP_LZMA) as archive:
        for name, make in makers().items():
            if prefixes and not name.startswith(prefixes):
                continue
            try:
                thing = make()
            except (AttributeError, ImportError, TypeError, ValueError) as error:
                print(f"{commit} has no {name}: {error}")
                continue
            archive.writestr(f"{name}.pickle", pickle.dumps(thing))
            archive.writestr(f"{name}.json", json.dumps(outputs(thing)))
            if isinstance(thing, torch.nn.Module):
                torch.save(thing, file := io.BytesIO())
                archive.writestr(f"{name}.pt", file.getvalue())
    if prefixes:
        return
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in signatures().items())
    (SAVED / f"signatures-{commit}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
