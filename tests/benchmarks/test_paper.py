"""Each experiment's command on small data, with short fits, and the measures that they quote."""

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from typer.testing import CliRunner

from benchmarks.paper import digits, fits, judge, mixtures, own_network, parts, tabular
from benchmarks.paper.__main__ import app
from benchmarks.private import __main__ as private
from benchmarks.private import dp_merf
from genfast.gen import fit as fitting
from tests.support.data import ANIMALS, write_folder

_NO_PICTURE = "speed", "ablation-2d", "steps", "ball", "tables"
DIGITS = load_digits()
IMAGES = (DIGITS.images * 15).astype(np.uint8).repeat(2, 1).repeat(2, 2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    np.savez(folder / "train.npz", x=IMAGES[:200], y=DIGITS.target[:200])
    np.savez(folder / "test.npz", x=IMAGES[200:400], y=DIGITS.target[200:400])
    np.save(folder / "faces.npy", IMAGES[:70])
    (folder / "photos").mkdir()
    for number, pixels in enumerate(rng.integers(256, size=(6, 40, 36, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(folder / f"photos/{number}.jpg")
    write_folder(folder / "squares", np.stack([IMAGES[:300], IMAGES[300:600], IMAGES[600:900]], 3))
    ANIMALS.to_csv(folder / "birds.csv", index=False)
    return folder


@pytest.fixture
def short_fits(monkeypatch):
    whole_fit = fitting.fit

    def short_fit(rows, settings, *others):
        settings.autoencoder_steps = settings.ball_steps = settings.generator_steps = 2
        settings.num_frequencies, settings.batch_size = 32, 8
        return whole_fit(rows, settings, *others)

    monkeypatch.setattr(fitting, "fit", short_fit)
    monkeypatch.setattr(judge, "_STEPS", 5)
    monkeypatch.setattr(digits, "COUNT", 100)
    monkeypatch.setattr(mixtures, "_PAIRED", 50)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("mixtures --seeds 1 --steps 2", "the paper's GAN"),
        ("s-shape", "within 0.1"),
        ("ablation-2d", "hinge alone"),
        ("mnist train.npz test.npz", "200 images"),
        ("ablation train.npz test.npz", "agreement"),
        ("steps", "trained frequencies"),
        ("ball", "inside only"),
        ("pixels train.npz test.npz --most 5000", "D = 5,000"),
        ("frey faces.npy", "the paper's model"),
        ("cifar photos", "the paper's model"),
        ("colour-network squares", "CPU seconds"),
        ("celeba photos", "the paper's model"),
        ("tables birds.csv --seeds 1 --draws 1 --target mass --method fused-steps", "utility"),
        ("speed faces.npy", "faces.npy"),
    ],
)
def test_a_command_writes_its_table(command, expected, data, short_fits, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    name, *arguments = command.split()
    result = CliRunner().invoke(app, [name, str(tmp_path), *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert expected in (tmp_path / f"{name}.md").read_text(encoding="utf-8")
    assert (tmp_path / f"{name}.png").exists() == (name not in _NO_PICTURE)


def test_networks_are_fitted_once_and_charted(data, short_fits, tmp_path, monkeypatch):
    def run(*words):
        return CliRunner().invoke(
            app, [words[0], str(tmp_path), *words[1:]], catch_exceptions=False
        )

    monkeypatch.chdir(data)
    monkeypatch.setattr(own_network, "COUNT", 100)
    monkeypatch.setattr(own_network, "_in_new_process", lambda fit, *arguments: fit(*arguments))
    run("fit-networks", "train.npz", "--only", "trained|short|seed 0|GAN")
    monkeypatch.setattr(own_network, "_fit", None)
    run("fit-networks", "train.npz", "--only", "short")
    assert len(run("networks", "train.npz", "test.npz").output.splitlines()) == 2 + 8
    assert {file.stem for file in tmp_path.glob("*.png")} == {"networks"}


def test_private_fits_are_scored_beside_dp_merf(data, short_fits, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    monkeypatch.setattr(private, "COUNT", 100)
    monkeypatch.setattr(dp_merf, "_FREQUENCIES", 50)
    for line in (
        "fit train.npz 150",
        "fit train.npz 150 --method DP-MERF",
        "score train.npz test.npz",
    ):
        name, *rest = line.split()
        result = CliRunner().invoke(
            private.app, [name, str(tmp_path), *rest], catch_exceptions=False
        )
    assert [line.split("|")[1].strip() for line in result.output.splitlines()[2:]] == [
        "genfast",
        "DP-MERF",
        "real images",
    ]


def test_sharing_an_autoencoder_changes_no_result(short_fits):
    shared = fits.OneAutoencoder()
    models = [fits.timed_fit(IMAGES[:100], loop)[0] for loop in (shared, shared, None)]
    for model in models[1:]:
        np.testing.assert_array_equal(model.sample(9, seed=0), models[0].sample(9, seed=0))


def test_the_judge_sees_a_lost_class_and_copies(monkeypatch):
    monkeypatch.setattr(judge, "_STEPS", 150)
    order = np.random.default_rng(0).permutation(len(IMAGES))
    training, held_out, fresh = np.array_split(order, 3)
    its = judge.Judge(IMAGES[training], DIGITS.target[training], IMAGES[held_out])
    real, narrow, copied = (
        {name: float(value) for name, value in its.scores(IMAGES[rows], IMAGES[training]).items()}
        for rows in (fresh, fresh[DIGITS.target[fresh] < 5], training)
    )
    assert narrow["Fréchet"] > 5 * real["Fréchet"]
    assert narrow["recall"] < 0.7 < real["recall"]
    assert narrow["rarest class"] < 0.02 < real["rarest class"]
    assert copied["novelty"] < 0.05 < 0.9 < real["novelty"]


def test_detection_sees_a_shift():
    held_out, fresh = np.random.default_rng(0).normal(size=(2, 400, 3))
    assert parts.detection_auc(fresh, held_out) == pytest.approx(0.5, abs=0.07)
    assert parts.detection_auc(fresh + 1, held_out) > 0.8


@pytest.mark.parametrize(("name", "least"), [("trees-5", 0.99), ("copula", 0.6)])
def test_the_rivals_keep_a_tables_shares_and_relations(name, least):
    samples = tabular.METHODS[name](ANIMALS, 0)(1)
    assert (samples.kind == "hen").mean() == pytest.approx((ANIMALS.kind == "hen").mean(), abs=0.08)
    assert samples.wing.isna().mean() == pytest.approx(ANIMALS.wing.isna().mean(), abs=0.08)
    assert ((samples.kind == "hen") == (samples.home == "farm, mostly")).mean() > least


@pytest.mark.parametrize("dims", [1, 2])
def test_the_distances_of_a_shifted_copy(dims):
    points = np.random.default_rng(0).normal(0, 0.3, (200, dims))
    assert mixtures.wasserstein(points, points + 0.5) == pytest.approx(0.5 * dims**0.5)
    assert mixtures.symmetric_kl(points, points) == 0 < mixtures.symmetric_kl(points, points + 0.5)
