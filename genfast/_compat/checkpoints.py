"""The migrations of a checkpoint's description.

Before format 7 a checkpoint holds only the settings that were given. What its state depends on is
put among the `resolved` values here, and today's defaults supply the rest.
"""

import torch
from torch import Tensor

from .models import About, without_former_default

# A format, and a setting that the next one added. A release that resumed the fit of an earlier one
# wrote its own format number, but kept these names.
_LACKED = {2: "sampling", 4: "step_frequencies", 5: "likelihood_steps"}
# A phase's log has an entry for each of its steps, taken or not.
_LOGS = {
    "autoencoder.losses.value": "autoencoder_steps",
    "likelihood.log.value": "likelihood_steps",
    "generator.log.value": "generator_steps",
    "generator.matching.value": "generator_steps",
}


def migrate(tensors: dict[str, Tensor], about: About, version: int) -> None:
    lacked = (each for each, name in _LACKED.items() if name not in about["settings"])
    first = min([version, *lacked]) if version < 7 else version
    about.setdefault("resolved", {"settings": {}, "plan": {}})
    for step in _STEPS[first - 2 :]:
        step(tensors, about)


def _from_2(tensors: dict[str, Tensor], about: About) -> None:
    about["settings"].setdefault("sampling", "independent")


def _from_3(tensors: dict[str, Tensor], about: About) -> None:
    """The checksum of the source is added when the fit resumes."""


def _from_4(tensors: dict[str, Tensor], about: About) -> None:
    """Every step matched all the fixed frequencies, and a user's generator was taken as it is."""
    about["settings"] |= {"step_frequencies": None, "trained_frequencies": None}
    about["encoder_checksum"] = None
    resolved = about["resolved"]
    resolved["settings"] |= {"trained_frequencies": 0, "step_frequencies": _frequencies(tensors)}
    resolved["plan"] |= {"views": 0}
    resolved["adapts_generator"] = False


def _from_5(tensors: dict[str, Tensor], about: About) -> None:
    about["settings"]["likelihood_steps"] = None
    about["resolved"]["earlier_table"] = 5


def _from_6(tensors: dict[str, Tensor], about: About) -> None:
    resolved = about["resolved"]
    steps = {name: len(tensors[key]) for key, name in _LOGS.items() if key in tensors}
    resolved["settings"] |= steps | {"num_frequencies": _frequencies(tensors)}
    # The ball's centre was fitted to all rows.
    resolved["plan"]["held_out_share"] = 0.0
    if "stretch" in about:
        resolved["stretch"] = about.pop("stretch")
    # It does not hold a table's encoding, which `tables.py` makes again from the data.
    resolved.setdefault("earlier_table", 6)


def _from_7(tensors: dict[str, Tensor], about: About) -> None:
    """No fit had groups, and the hinge had one default.

    A user's generator on fixed frequencies also matched an autoencoder's codes. It goes on without
    that view, whose running norm stands before the ball's.
    """
    settings, resolved = about["settings"], about["resolved"]
    resolved["plan"].pop("view_code_dim", None)
    resolved["plan"]["grouped"] = False
    if (weight := settings["hinge_weight"]) is not None:
        resolved["settings"]["hinge_weight"] = weight
    settings.update(without_former_default(settings))
    has_codes = "autoencoder.losses.value" in tensors and not settings["code_dim"]
    norms = tensors.get("generator.objective.norms")
    if has_codes and norms is not None and "generator.global_rng.value" in tensors:
        tensors["generator.objective.norms"] = torch.cat([norms[:-2], norms[-1:]])


_STEPS = _from_2, _from_3, _from_4, _from_5, _from_6, _from_7


def _frequencies(tensors: dict[str, Tensor]) -> int | None:
    """None if the ball has taken no step."""
    return len(tensors["ball.ball.center"]) // 2 if "ball.ball.center" in tensors else None
