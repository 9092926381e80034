"""The networks that a fit may build. Their attributes' names are keys of saved state."""

from .autoencoder import Decoder, Encoder, convolution_widths, unseen_part
from .convolutional import ConvolutionalGenerator
from .frozen import FrozenEncoder
from .generators import (
    Adapter,
    BuiltIn,
    DefaultGenerator,
    as_rows,
    draw_noise,
    generate,
    has_own_code,
    one_hot,
    outputs_of,
)
from .mixture import Clusters, MixtureGenerator
from .presets import PresetGenerator
