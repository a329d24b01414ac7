"""A card for a model as it was released: a diffusers pipeline, or a model of transformers."""

from pathlib import Path

from ..base import hub
from ..base.errors import UserError
from ..base.links import Link
from ..models.diffusers_family import DiffusersFamily
from ..models.encoders import link_to
from ..models.family import FAMILIES, Release, family_of_release
from .card import ModelCard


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
        link = Link(name, license=hub.licence_of(folder))
        link = link_to(name, revision) if release.has_encoders or release.has_codec else link
        return release_card(name, family.name, release, link)
    if not (folder / hub.INDEX).is_file():
        raise UserError(
            f"{folder} has no {hub.INDEX}. Name a whole diffusers pipeline, as `save_pretrained` "
            "writes it, so that its scheduler is known, or transformers' EnCodec or MusicGen."
        )
    known = (each.pipeline_class for each in FAMILIES.values() if isinstance(each, DiffusersFamily))
    raise UserError(
        f"{name} is a {hub.pipeline_class(folder) or 'pipeline'} made of "
        f"{', '.join(hub.components(folder).values())}, which is not supported. "
        f"These are: {', '.join(known)}."
    )
