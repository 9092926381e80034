"""The networks that a fit may build. Their attributes' names are keys of saved state."""

from .autoencoder import Decoder, Encoder, convolution_widths, unseen_part
from .generators import DefaultGenerator, draw_noise, generate
from .mixture import Clusters, MixtureGenerator
from .presets import PresetGenerator
