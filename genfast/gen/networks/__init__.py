"""The networks that a fit may build. Their attributes' names are keys of saved state."""

from .autoencoder import Decoder, Encoder, convolution_widths, unseen_part
from .mixture import Clusters, MixtureGenerator
from .noise import draw_noise, generate
from .perceptron import DefaultGenerator
from .presets import PresetGenerator
