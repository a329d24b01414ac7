"""The modalities, and choosing one by a sample's shape or by the pipeline that makes it."""

from collections.abc import Sequence

from .audio import Audio, Reconstructions, Speech
from .image import Images
from .modality import DenoisedModality, Modality
from .points import Points
from .sound import Sounds
from .video import Videos

_DENOISED = (Images(), Videos(), Points())
MODALITIES = (*_DENOISED, Sounds(), Audio(), Reconstructions(), Speech())


def modality_of_shape(shape: Sequence[int]) -> DenoisedModality:
    return next(each for each in _DENOISED if each.axes in (len(shape), None))


def modality_of_pipeline(pipe: object) -> Modality:
    return next(each for each in MODALITIES if isinstance(pipe, each.pipelines))
