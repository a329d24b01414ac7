"""Model families: all that the rest of the code asks about an architecture."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ..base.condition import Condition
from ..base.errors import UserError, unknown
from ..base.expert_files import Expert
from ..base.extras import need
from ..base.links import Link
from ..base.registry import Registry
from . import sigma_end
from .autoencoder import Autoencoder
from .causal import Causality
from .weights import Weights, completed

# What a model does, which decides the solvers that train it and the pipeline that loads it.
Task = Literal["denoiser", "codec", "frozen_codec", "decoder", "audio_lm", "tts"]
F = TypeVar("F", bound=type["ModelFamily"])


@dataclass(frozen=True)
class ModelConfig:
    """The keys of the config's `model` section that every denoiser has. A family extends it."""

    family: str
    text_encoder: str
    pretrained: str | None


@dataclass(frozen=True)
class DataSpec:
    """The data that a fresh network must fit."""

    shape: tuple[int, ...]  # of one sample
    num_classes: int = 0
    text_width: int = 0
    buckets: tuple[tuple[int, ...], ...] = ()  # all the shapes, if there are several

    @property
    def tile(self) -> tuple[int, ...]:
        """A shape that a square patch tiles only if it tiles every sample."""
        if not self.buckets:
            return self.shape
        common = math.gcd(*(side for shape in self.buckets for side in shape[-2:]))
        return *self.shape[:-2], common, common


@dataclass(frozen=True)
class Release:
    """A model as its makers published it, in the terms of a card."""

    config: dict[str, Any]
    weights: Path
    sampler: dict[str, Any] = field(default_factory=dict)
    has_encoders: bool = False  # its folder holds a text encoder, and perhaps a VAE
    has_codec: bool = False
    fps: float | None = None  # of its videos, if it is not the usual one
    prefix: str = ""  # of its tensors' names, in a file that it shares
    codec: str | None = None  # that has files of its own: a folder inside this one, or a hub id
    has_tokenizer: bool = False  # in its own folder


class ModelFamily:
    """One architecture. A new denoiser needs only `Config`, `configure` and `build`."""

    name = ""  # set by `register_family`
    task: Task = "denoiser"
    Config: Any = None  # the type of the `model` section; None: it is never trained from nothing
    unused_keys: tuple[str, ...] = ()  # of that section
    sample_axes: int | None = None  # 2 for sounds, 3 for images, 4 for videos; None: any

    # The network.

    def configure(self, model: Any, data: DataSpec) -> dict[str, Any]:
        """Describe a fresh network in plain values, which its card stores as `model_config`."""
        raise NotImplementedError

    def build(self, config: Mapping[str, Any]) -> Any:
        """Construct the network that a `model_config` describes."""
        raise NotImplementedError

    def empty(self, config: Mapping[str, Any]) -> Any:
        """Build the network with its parameters on the meta device: shapes without memory.

        The seed is fixed, so a random table that no checkpoint holds is the same in every process.
        """
        with self.explaining(ValueError), _meta_parameters(), _seeded(0):
            network = self.build(_without_sigma_end(config))
            if config.get(sigma_end.KEY):
                sigma_end.add_sigma_end(network, self.name)
        if len(list(network.named_parameters(remove_duplicate=False))) > len(
            list(network.parameters())
        ):
            raise UserError(f"This {self.name} model has one parameter under two names. Untie it.")
        return network

    def initial_weights(self, config: Mapping[str, Any], seed: int) -> Weights:
        if config.get(sigma_end.KEY):
            plain = self.initial_weights(_without_sigma_end(config), seed)
            return completed(plain, self.empty(config).additions())
        weights: Weights | None = self.empty(config).initial_weights(seed)
        if weights is not None:
            return weights
        with _seeded(seed):
            return list(self.build(config).state_dict().items())

    @contextmanager
    def explaining(self, *errors: type[Exception]) -> Iterator[None]:
        """Turn these errors of a constructor into a short message."""
        try:
            yield
        except UserError:
            raise
        except errors as error:
            raise UserError(f"Cannot build this {self.name} model: {error}") from None

    def model_keys(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """What the config's `model` section would say of a saved network."""
        return dict(config)

    def resized(self, config: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
        """The config of the same weights, with `shape` as the usual shape of a sample."""
        return config

    def with_causality(self, config: dict[str, Any], causal: Causality | None) -> dict[str, Any]:
        """The config of the same weights, with causal attention or, for None, without."""
        if causal:
            raise UserError(
                f"A {self.name} model cannot be causal: this solver needs videos and a Wan model. "
                "Try dset=moving_digits or dset=videos."
            )
        return config

    def with_sparsity(self, config: dict[str, Any], sparsity: float) -> dict[str, Any]:
        """The config of the same weights, with sparse attention."""
        raise UserError(f"vsa.sparsity applies to Wan models alone, not to a {self.name} model.")

    def with_first_frame(self, config: dict[str, Any], time_factor: int) -> dict[str, Any]:
        """The config of a fresh network that takes a first frame as further channels.

        `time_factor` is the number of frames to a latent frame.
        """
        raise UserError(f"first_frame=true needs a Wan model and videos, not a {self.name} model.")

    def experts(self, config: Mapping[str, Any]) -> dict[Expert, dict[str, Any]]:
        """For a model of two experts, the config of each as a model of its own."""
        return {}

    def dummy_size(self, config: Mapping[str, Any]) -> tuple[int, ...] | None:
        """The height and width of `dset=dummy`, if they are not the network's own."""
        return None

    # Released checkpoints.

    stock_noise = False  # a seed gives the noise that it gives in the stock pipeline
    takes_any_levels = True  # the stock pipeline can sample at a card's own noise levels

    def toys(self) -> dict[str, Callable[[], Any]]:
        """Makers of tiny random pipelines, by the reference that names each."""
        return {}

    def recognises(self, folder: Path) -> bool:
        """Whether a folder holds a release of this family, in its library's layout."""
        return False

    def read_release(self, name: str, folder: Path) -> Release:
        raise NotImplementedError

    def published(self, name: str, model: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The config and the sampler of a hub id, if they are known without a download.

        `model` is the section of the `model` preset whose `pretrained` is that id, or None.
        """
        return None

    def default_steps(self, scheduler: Mapping[str, Any]) -> int:
        """The steps that a release takes with this config of a scheduler."""
        return 50

    def euler_sampler(self, scheduler: Mapping[str, Any]) -> dict[str, Any]:
        """The sampler of Euler's steps that stands in for this config of a scheduler."""
        return {"method": "euler"}

    def tensor_name(self, stored: str) -> str | None:
        """The network's name for a stored tensor. None for a tensor that is not its own."""
        return stored

    def converted(self, config: Mapping[str, Any], path: Path) -> Weights | None:
        """Read a file whose tensors differ by more than their names. None for any other."""
        return None

    def adapter_name(self, stored: str) -> str:
        """The network's name for a stored tensor of a LoRA adapter."""
        return stored

    # The frozen models in a release's folder. The defaults serve a text encoder of transformers.

    Autoencoder: type[Autoencoder] = Autoencoder
    encoder_parts: tuple[str, ...] = ("vae", "text_encoder", "tokenizer")  # of a pipeline
    diffusers_parts: tuple[str, ...] = ("vae",)  # of those; transformers loads the others
    empty_prompt = ""
    fixes_prompts = False  # its pipeline passes them through ftfy
    widens_text = False  # loaded in float32, it runs half-precision text encoders in float32 too
    published_vae_factor = 8  # pixels to a latent, for a plan that has no VAE to ask
    # For a plan too: each part's name, its number of parameters, and the bytes of one.
    published_encoders: tuple[tuple[str, int, int], ...] = ()

    def published_factor(self, name: str) -> int:
        """The `published_vae_factor` of a hub id, for a family whose releases differ in it."""
        return self.published_vae_factor

    def published_parts(self, name: str) -> tuple[tuple[str, int, int], ...]:
        """The `published_encoders` of a hub id, likewise."""
        return self.published_encoders

    def same_encoders(self, a: Link, b: Link) -> bool:
        """Whether two releases are known to share their encoders, whatever their files' hashes."""
        return False

    def load_text_encoder(self, folder: Path) -> nn.Module:
        """Load the text encoder from a folder in transformers' layout."""
        load = need("transformers").AutoModelForTextEncoding.from_pretrained
        model: nn.Module = load(folder, trust_remote_code=False)
        return model

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        """Encode one prompt. `parts` holds the tokenizers and text encoders, by their names."""
        tokens = parts["tokenizer"](prompt, truncation=True, return_tensors="pt").input_ids
        return Condition.of_text(parts["text_encoder"](input_ids=tokens.to(device))[0])

    def encode_negative(
        self, parts: dict[str, Any], prompt: str, device: torch.device
    ) -> Condition:
        """Encode a prompt that guidance steers away from, or that stands for no text."""
        return self.encode_prompt(parts, prompt, device)

    # A family that is told a sound's duration has one window, and pads shorter clips with silence.
    takes_seconds = False

    def encode_seconds(self, parts: dict[str, Any], seconds: Tensor) -> dict[str, Tensor]:
        """Encode each clip's start in its recording, and that recording's duration: [B, 2]."""
        raise NotImplementedError


FAMILIES: Registry[ModelFamily] = Registry("model family", "models/*/family.py")


def register_family(name: str) -> Callable[[F], F]:
    """Decorate a `ModelFamily` to offer it as `model.family=NAME`, and to load its cards."""

    def register(kind: F) -> F:
        (family := kind()).name = name
        FAMILIES.register(name, family, kind)
        return kind

    return register


def config_type(name: object, task: Task) -> Any:
    """The type of the `model` section whose `family` is `name`, for a fresh model of `task`."""
    choices = [key for key, family in FAMILIES.items() if family.task == task and family.Config]
    if name not in choices:
        raise unknown("model.family" + " of a codec" * (task == "codec"), name, choices)
    return FAMILIES[str(name)].Config


def family_of_release(folder: Path) -> ModelFamily | None:
    return next((family for family in FAMILIES.values() if family.recognises(folder)), None)


def _without_sigma_end(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config that a family builds from. The second time input is added from outside."""
    return {key: value for key, value in config.items() if key != sigma_end.KEY}


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _meta_parameters() -> Iterator[None]:
    """Put new parameters on the meta device. Buffers and other tables stay real."""

    def emptied(module: nn.Module, name: str, new: nn.Parameter) -> nn.Parameter:
        return new if new.is_meta else nn.Parameter(new.to("meta"), new.requires_grad)

    with register_module_parameter_registration_hook(cast(Any, emptied)):
        yield
