"""The migrations of a model's description. A step adds only what is missing."""

import math
from typing import Any

from genfast.gen.networks import presets
from genfast.gen.serialization import has_own_generator

About = dict[str, Any]

# A format, and a setting that the next one added. A release that saved the pickled fit of an
# earlier one wrote its own format number, and None for the settings that the fit lacked.
_LACKED = {1: "code_dim", 2: "sampling", 4: "step_frequencies", 5: "likelihood_steps"}

# The defaults of formats 1 to 3.
_COULD_BE_CHOSEN = {
    "code_dim": (0, 32, 64),
    "autoencoder_steps": (0, *range(1500, 6001)),
    "noise": ("normal", "mixed"),
    "num_frequencies": (*range(4096, 16385, 2048), 65536),
    "sampling": ("independent", "hadamard"),
    "coarse_to_fine": (False, True),
    "generator_steps": (1000, 2000, 4000),
    "batch_size": (256, 512, 1024),
    "lr": (1e-3, 3e-3, 5e-3),
}
_ONE_OCTAVE, _FIRST_OF_OTHER_MIXTURES = [1, 2, 2, 3], 2


def migrate(about: About, version: int) -> None:
    lacked = (each for each, name in _LACKED.items() if about["settings"].get(name) is None)
    first = min([version, *lacked]) if version < 7 else version
    for step in _STEPS[first - 1 :]:
        step(about)


def _add(about: About, **values: Any) -> None:
    about.update({name: value for name, value in values.items() if about.get(name) is None})


def _from_1(about: About) -> None:
    _add(about, as_bytes=False, encoder_widths=None, table=None)
    _add(about["settings"], preset=None, code_dim=0, autoencoder_steps=0)


def _from_2(about: About) -> None:
    _add(about["settings"], sampling="independent")


def _from_3(about: About) -> None:
    _add(about, asked=None, source_checksum=None, levels=None)


def _from_4(about: About) -> None:
    _add(about, labels=None, own_encoder=None, wiring={}, mixture_width=1.1)
    settings = about["settings"]
    _add(settings, step_frequencies=settings["num_frequencies"], trained_frequencies=0)


def _from_5(about: About) -> None:
    _add(about["settings"], likelihood_steps=0)


def _from_6(about: About) -> None:
    # Images of up to 128 values were sampled as floats, whatever their type had been.
    rounds = about["as_bytes"] and math.prod(about["row_shape"]) > 128
    _add(about, columns=None, rounds=rounds, asked=_requested(about))
    for variable in (about["table"] or {}).get("variables", ()):
        _add(variable, weekdays=[*range(7)])
        _add(variable["bins"], gaps=[], clusters=[])


def _from_7(about: About) -> None:
    about["asked"] = without_former_default(about["asked"])


def without_former_default(settings: About) -> About:
    """Up to format 7, a hinge's weight that was left out is stored as if it had been given."""
    return settings | {"hinge_weight": None} if settings.get("hinge_weight") == 0.01 else settings


_STEPS = _from_1, _from_2, _from_3, _from_4, _from_5, _from_6, _from_7


def _requested(about: About) -> dict[str, Any]:
    """The settings that a fit was given, for a model that has only the values that it used.

    A value that the fit could have chosen by itself counts as chosen, so that nothing that suited
    one data set is carried to another.
    """
    used = about["settings"]
    chosen = {name for name, values in _COULD_BE_CHOSEN.items() if used[name] in values}
    chosen |= {"step_frequencies", "trained_frequencies", "likelihood_steps"}  # which they lack
    preset = presets.SETTINGS.get(used["preset"], {})
    chosen |= {name for name, value in preset.items() if used[name] == value}
    # A user's generator takes only the noise that it was built for.
    is_usual = 16 <= used["noise_dim"] <= 64 or used["noise_dim"] == used["code_dim"]
    if is_usual and not has_own_generator(about):
        chosen.add("noise_dim")
    mixture = used["scale_mixture"]
    if mixture == _ONE_OCTAVE or mixture[0] == _FIRST_OF_OTHER_MIXTURES:
        chosen |= {"scale", "scale_mixture"}
    # A measured scale has more digits than anyone types.
    if float(f"{used['scale']:.6g}") != used["scale"]:
        chosen.add("scale")
    if mixture == [1]:
        chosen.add("scale_mixture")
    return used | dict.fromkeys(chosen)
