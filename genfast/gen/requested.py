"""Which settings a fit was asked for, where an earlier release kept only the values that it used.

A value that the release could have chosen by itself counts as chosen, so that nothing that suited
one data set is carried to another. These are the choices of formats 1 to 3, and never change.
"""

from .config import ResolvedSettings, Settings, without
from .networks import presets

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


def inferred(used: ResolvedSettings, has_own_generator: bool) -> Settings:
    chosen = {name for name, values in _COULD_BE_CHOSEN.items() if getattr(used, name) in values}
    chosen |= {"step_frequencies", "trained_frequencies", "likelihood_steps"}  # which they lack
    preset = presets.SETTINGS.get(used.preset or "", {})
    chosen |= {name for name, value in preset.items() if getattr(used, name) == value}
    # A user's generator takes only the noise that it was built for.
    if not has_own_generator and (16 <= used.noise_dim <= 64 or used.noise_dim == used.code_dim):
        chosen.add("noise_dim")
    mixture = list(used.scale_mixture)
    if mixture == _ONE_OCTAVE or mixture[0] == _FIRST_OF_OTHER_MIXTURES:
        chosen |= {"scale", "scale_mixture"}
    # A measured scale has more digits than anyone types.
    if float(f"{used.scale:.6g}") != used.scale:
        chosen.add("scale")
    if mixture == [1]:
        chosen.add("scale_mixture")
    return without(used, chosen)
