"""The layer that holds frequencies and a scale. The other Fourier layers are built on one."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from genfast import functional as F
from genfast._utils.checks import require_choice, require_count, require_seed
from genfast._utils.precision import COUNTS_AS, HALVES, PreciseModule, is_blank, widened
from genfast._utils.sharding import fill, is_sharded
from genfast._utils.tensors import (
    Device,
    copied,
    floating,
    positive,
    require_storage,
    seeded_generator,
)
from genfast.frequencies import (
    Frequencies,
    HadamardFrequencies,
    as_matrix,
    copied_matrix,
    empty_frequencies,
)
from genfast.frequencies.bandwidth import Numbers, fitted_scale, given_scale
from genfast.frequencies.spectra import Kernel, Sampling, Spectrum, checked_mixture

from . import _foreign


class FourierFeatures(PreciseModule):
    """Random Fourier features, whose dot products approximate a kernel of Δ = scale * (x - y).

    Maps (..., in_features) to (..., 2 * num_frequencies), all cosines first.

    Args:
        num_frequencies: D. More approximate the kernel better, and cost proportionally more.
        kernel: "gaussian", exp(-½ ‖Δ‖²); "laplacian", exp(-Σ|Δ|); "cauchy", Π 1 / (1 + Δ²); or
            "matern".
        smoothness: the Matérn kernel's ν; 1.5 by default.
        scale: one positive number, or one for each input. `fit_scale` takes it from data instead.
        lengthscale: 1/scale, in place of `scale`.
        gamma: the kernel's coefficient as scikit-learn defines it, in place of `scale`.
        per_dimension: keep a scale for each input, even if one number is given.
        scale_mixture: multiples of `scale` that the frequencies take in turn. The kernel becomes
            the average of the kernels at those scales.
        learn_scale: False keeps the scale fixed, and True learns it freely. "shape" learns the
            ratios between inputs, each within a factor of 2, and holds their geometric mean.
        sampling: "independent" frequencies; "orthogonal" ones, which suit many inputs;
            "quasi-random" ones, which suit few; or "hadamard" ones, which are fastest for many.
        learn_frequencies: make `freq` a parameter rather than a buffer.
        cosine_only: give num_frequencies cosines with random `offsets`, as RBFSampler does.
        normalize: False leaves out the factor 1/√D, so that features lie between -1 and 1.
        seed: makes the frequencies repeatable. None draws them from torch's global generator.

    Examples:
        >>> FourierFeatures(3, 64, seed=0)(torch.zeros(5, 3)).shape
        torch.Size([5, 128])
        >>> FourierFeatures.from_frequencies(torch.eye(2)).fit_scale(torch.eye(2)).scale
        tensor(0.7071)
    """

    freq: Any  # a Tensor, or HadamardFrequencies
    base_scale: Tensor
    offsets: Tensor
    _precise = "base_scale", "freq", "offsets", "log_gain", "scale_shape"
    _first_scale: float | list[float] | None
    # A Spectrum's fields, unless the frequencies were given. Plain, so that torch.load takes them.
    _drawing: tuple[Any, ...]
    # The frequencies and offsets given to a layer on the meta device, which holds no values.
    _given: tuple[Any, ...] = ()

    def __init__(
        self,
        in_features: int,
        num_frequencies: int,
        *,
        kernel: Kernel = "gaussian",
        smoothness: float | None = None,
        scale: Numbers | None = None,
        lengthscale: Numbers | None = None,
        gamma: Numbers | None = None,
        per_dimension: bool = False,
        scale_mixture: Sequence[float] = (1.0,),
        learn_scale: bool | Literal["shape"] = False,
        sampling: Sampling = "independent",
        learn_frequencies: bool = False,
        cosine_only: bool = False,
        normalize: bool = True,
        seed: int | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        require_count("in_features", in_features)
        require_count("num_frequencies", num_frequencies)
        require_choice("learn_scale", learn_scale, (False, True, "shape"))
        require_seed(seed)
        dims, count = int(in_features), int(num_frequencies)
        self.in_features, self.num_frequencies = dims, count
        self.out_features = self.num_frequencies * (1 if cosine_only else 2)
        self.learn_scale, self.cosine_only, self.normalize = learn_scale, cosine_only, normalize
        mixture = checked_mixture(scale_mixture, num_frequencies)
        smoothness = Spectrum.smoothness if smoothness is None else smoothness
        self._drawing = kernel, smoothness, sampling, mixture
        self._seed, spectrum = seed, self._spectrum
        first = given_scale(spectrum, dims, scale=scale, lengthscale=lengthscale, gamma=gamma)
        self._first_scale = (first.expand(in_features) if per_dimension else first).tolist()

        where = self._adopt_type(device, dtype)
        positive(f"scale, in {where.dtype},", first.to(where.dtype))
        self.freq = empty_frequencies(sampling, count, dims, where, learn_frequencies)
        if self._half and isinstance(self.freq, HadamardFrequencies):
            self.freq.to(self._half)
        self.register_buffer("base_scale", where.new_tensor(self._first_scale))
        if cosine_only:
            self.register_buffer("offsets", where.new_empty(num_frequencies))
        # Each way of learning has its own key, so that state cannot be loaded into the wrong one.
        if learn_scale == "shape":
            self.scale_shape = torch.nn.Parameter(where.new_empty(in_features))
        elif learn_scale:
            self.log_gain = torch.nn.Parameter(where.new_empty(self.base_scale.shape))
        self._label_tensors()
        self._initialize()

    @classmethod
    def from_frequencies(
        cls,
        freq: Tensor | ArrayLike | HadamardFrequencies,
        offsets: Tensor | ArrayLike | None = None,
        *,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> Self:
        """A layer with a copy of `freq`, (D, d). With `offsets`, (D,), it has cosines only.

        It has freq's device and type by default. `options` are the constructor's, apart from those
        that say how to draw frequencies.
        """
        drawing = {"kernel", "smoothness", "scale_mixture", "sampling", "cosine_only", "seed"}
        if unusable := sorted(drawing & options.keys()):
            raise TypeError(f"{unusable[0]} does not apply to frequencies that are given")
        given = copied_matrix(freq, device, widened(dtype))
        count, dtype = given.count, dtype or given.counts_as.get("freq", given.stored.dtype)
        stored = given.stored.to(widened(dtype))
        options |= {"cosine_only": offsets is not None, "sampling": given.sampling}
        layer = cls(given.dims, count, **options, device="meta", dtype=dtype)
        layer.to_empty(device=stored.device)._drawing = ()
        as_matrix(layer.freq).stored.data = stored
        layer._initialize()
        if offsets is not None:
            layer.offsets = copied(offsets, stored.device, stored.dtype)
            if layer.offsets.shape != (count,):
                raise ValueError(f"offsets must have shape ({count},), one for each row of freq")
        if stored.is_meta:
            layer._given = freq, offsets
        layer._label_tensors()
        return layer

    @classmethod
    def from_sklearn(cls, sampler: Any, **options: Any) -> Self:
        """The layer whose output is a fitted RBFSampler's `transform`."""
        return cls.from_frequencies(**_foreign.joined(_foreign.of_sampler(sampler), options))

    @classmethod
    def from_gpytorch(cls, kernel: Any, **options: Any) -> Self:
        """The features Z of a GPyTorch RFFKernel, whose matrix is Z @ Z.T."""
        return cls.from_frequencies(**_foreign.joined(_foreign.of_kernel(kernel), options))

    @classmethod
    def from_rff(cls, encoding: Any, **options: Any) -> Self:
        """The layer that equals a GaussianEncoding of random-fourier-features-pytorch."""
        return cls.from_frequencies(**_foreign.joined(_foreign.of_encoding(encoding), options))

    @property
    def _spectrum(self) -> Spectrum:
        return Spectrum(*self._drawing)

    def reset_parameters(self) -> None:
        """Return to the constructor's scale, and draw the frequencies unless they were given."""
        self._initialize()

    @torch.no_grad()
    def _initialize(self) -> None:
        """Apart from reset_parameters, which a subclass may have for parameters of its own."""
        if self.base_scale.is_meta:
            return
        self._set_scale(self.base_scale.new_tensor(self._first_scale or self.base_scale.tolist()))
        freq = as_matrix(self.freq)
        if self._drawing:
            rng = seeded_generator(self._seed)
            fill(freq.stored, self._spectrum.draw(freq.count, freq.dims, rng))
            if self.cosine_only:
                shares = torch.empty_like(self.offsets, dtype=torch.float32, device="cpu")
                self.offsets.copy_(shares.uniform_(0, 2 * math.pi, generator=rng))
        elif self._given and is_blank(freq.stored):
            given = copied_matrix(self._given[0], None, freq.stored.dtype).stored
            if not given.is_meta:
                fill(freq.stored, given)
                if self.cosine_only:
                    self.offsets.copy_(copied(self._given[1], None, given.dtype))
        self._follow_first_rank(self.buffers())

    @torch.no_grad()
    def fit_scale(self, x: Tensor, *, rule: Literal["median", "scale"] = "median") -> Self:
        """Take the scale from the rows of x, (..., in_features), and return the layer.

        "median" makes the median distance one lengthscale, and "scale" is scikit-learn's
        gamma="scale". A scale for each input also evens out the inputs' standard deviations.
        """
        spectrum = self._spectrum
        scale = fitted_scale(x, self.in_features, self.base_scale.numel() > 1, rule, spectrum)
        self._set_scale(positive("the scale that x gives", scale.to(self.base_scale.dtype)))
        self._follow_first_rank([self.base_scale])
        return self

    def _set_scale(self, scale: Tensor) -> None:
        self.base_scale.copy_(scale)
        if self.learn_scale:
            self._learned_scale.zero_()

    @property
    def scale(self) -> Tensor:
        """The current scale, of shape () or (in_features,)."""
        if not self.learn_scale:
            return member(self, "base_scale")
        base, learned = self.base_scale, self._learned_scale
        require_storage("base_scale", base)
        require_storage("the learned scale", learned)
        # Autograd saves a copy, whose storage nobody can free.
        base = base.clone()
        if self.learn_scale == "shape":
            shape = learned.tanh()  # so the exponent lies within ±1
            scale = base * 2 ** ((shape - shape.mean()) / 2)
        else:
            was_scalar = not base.ndim and learned.shape == (1,)  # before it was sharded
            scale = base * (learned[0] if was_scalar else learned).exp()
        if self._half and not torch.compiler.is_compiling():
            setattr(scale, COUNTS_AS, self._half)
        return scale

    @property
    def _learned_scale(self) -> Tensor:
        return self.scale_shape if self.learn_scale == "shape" else self.log_gain

    def _projection(self) -> tuple[Frequencies, Tensor]:
        """`freq` and `scale` for a function, whose result then has the layer's type."""
        # Layers that early releases pickled in half precision have rounded every tensor.
        if self._parameters and self.base_scale.dtype not in HALVES:
            self._refuse_rounding()
        if not self._half:
            return member(self, "freq"), self.scale
        matrix = as_matrix(self.freq)
        matrix.counts_as = {"freq": self._half, "scale": self._half, "offsets": self._half}
        return matrix, self.scale

    def _like(self) -> Tensor:
        """An empty tensor that carries the layer's device and type."""
        return floating(self.base_scale.device, self._half or self.base_scale.dtype)

    def forward(self, x: Tensor) -> Tensor:
        if self.cosine_only:
            return F.cosine_features(x, *self._projection(), self.offsets, normalize=self.normalize)
        return F.fourier_features(x, *self._projection(), normalize=self.normalize)

    def extra_repr(self) -> str:
        spectrum = self._spectrum
        with_usual = {
            "kernel": (spectrum.kernel, "gaussian"),
            "smoothness": (spectrum.smoothness if spectrum.kernel == "matern" else None, None),
            "scale_mixture": (spectrum.mixture, (1.0,)),
            "sampling": (spectrum.sampling, "independent"),
            "learn_frequencies": (isinstance(self.freq, torch.nn.Parameter), False),
            "cosine_only": (self.cosine_only, False),
            "normalize": (self.normalize, True),
        }
        parts = [f"{self.in_features}, {self.num_frequencies}"]
        if not (self.base_scale.is_meta or (self.learn_scale and is_sharded(self._learned_scale))):
            low, high = (f"{float(end):.4g}" for end in self.scale.detach().aminmax())
            parts += [f"scale={low}" if low == high else f"scale={low}..{high}"]
        parts += [f"learn_scale={self.learn_scale!r}"]
        parts += [f"{k}={value!r}" for k, (value, usual) in with_usual.items() if value != usual]
        return ", ".join(parts)


def member(module: torch.nn.Module, name: str) -> Any:
    """A parameter or buffer, without Module.__getattr__, which is slow beside one row's work."""
    found: Tensor | None = module._parameters.get(name)
    if found is None:
        found = module._buffers.get(name)
    return getattr(module, name) if found is None else found


def adopted(
    features: FourierFeatures, device: Device, dtype: torch.dtype | None, on_sphere: bool
) -> FourierFeatures:
    """A layer's `features`. They are copied if they must move, since another may share them."""
    if not isinstance(features, FourierFeatures):
        raise TypeError(f"features must be FourierFeatures, not {type(features).__name__}")
    if on_sphere and (features.cosine_only or not features.normalize):
        raise ValueError("features must have length 1: not cosine_only, and not normalize=False")
    now = features._like()
    where = floating(now.device if device is None else device, dtype or now.dtype)
    if (where.device, where.dtype) == (now.device, now.dtype):
        return features
    return copy.deepcopy(features).to(where)


def reset_if_blank(features: FourierFeatures) -> None:
    """After `to_empty`, a layer's reset must not leave its features uninitialised."""
    if is_blank(features.base_scale) or is_blank(as_matrix(features.freq).stored):
        features._initialize()
