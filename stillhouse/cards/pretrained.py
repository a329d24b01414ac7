"""A card for a model as it was released: a diffusers pipeline, or a model of transformers."""

from dataclasses import replace
from pathlib import Path

from ..base import model_folders
from ..base.errors import UserError
from ..base.links import PRETRAINED, Link
from ..models.diffusers_family import DiffusersFamily
from ..models.encoders import link_to
from ..models.family import FAMILIES, Release, family_of_release
from .card import ModelCard

_LISTED = 6


def release_card(name: str, family: str, release: Release, link: Link) -> ModelCard:
    """The card of a release. `link` leads to its folder, for the encoders and the codec in it."""
    return ModelCard(
        name=name,
        model_family=family,
        model_config=release.config,
        sampler=release.sampler,
        fix_prompts=FAMILIES[family].fixes_prompts or None,
        fps=release.fps,
        checkpoint=str(release.weights),
        encoders=link if release.has_encoders else None,
        codec=Link(link.reference, link.revision, None, link.license)
        if release.has_codec
        else None,
        license=link.license,
    )


def pretrained_card(name: str, folder: Path, revision: str | None) -> ModelCard:
    if family := family_of_release(folder):
        release = family.read_release(name, folder)
        link = Link(name, license=model_folders.licence_of(folder))
        link = link_to(name, revision) if release.has_encoders or release.has_codec else link
        card = release_card(name, family.name, release, link)
        home = Link(PRETRAINED + (name if revision else str(folder)), revision, None, link.license)
        card = replace(card, tokenizer=home) if release.has_tokenizer else card
        return replace(card, codec=_beside(release.codec, folder, home)) if release.codec else card
    if not (folder / model_folders.INDEX).is_file():
        raise UserError(
            f"{folder} holds {_contents(folder)}, and no {model_folders.INDEX}. Supported are: "
            "a whole diffusers pipeline, as `save_pretrained` writes it; transformers' EnCodec, "
            "Mimi, DAC, X-codec, Higgs Audio's tokenizer and MusicGen; OmniVoice's folder; "
            f"and AudioCraft's {' and '.join(model_folders.AUDIOCRAFT_FILES)}."
        )
    known = (each.pipeline_class for each in FAMILIES.values() if isinstance(each, DiffusersFamily))
    raise UserError(
        f"{name} is a {model_folders.pipeline_class(folder) or 'pipeline'} made of "
        f"{', '.join(model_folders.components(folder).values())}, which is not supported. "
        f"These are: {', '.join(known)}."
    )


def _beside(codec: str, folder: Path, home: Link) -> Link:
    """A link to a release's codec: a folder inside its own, or else a hub id."""
    if (folder / codec).is_dir():
        return replace(home, reference=f"{home.reference}/{codec}")
    return Link(PRETRAINED + codec)


def _contents(folder: Path) -> str:
    if kind := model_folders.model_type(folder):
        return f"a model of the type {kind!r}"
    names = sorted(path.name for path in folder.iterdir())
    return ", ".join(names[:_LISTED]) + ", ..." * (len(names) > _LISTED) or "nothing"
