"""The README's table of methods and families, from the registries and from the evidence below.

python tests/methods_table.py    # writes it into the README
"""

import re
from pathlib import Path

from stillhouse.config.solvers import SOLVERS
from stillhouse.models.family import FAMILIES, ModelFamily

README = Path(__file__).parent.parent / "README.md"
MARKED = re.compile(r"(?<=<!-- methods -->\n).*(?=<!-- /methods -->)", re.DOTALL)

TRAINS = {"compression": "codec", "diffusion": "decoder", "tts": "tts"}  # any other, a denoiser
TRAINS |= dict.fromkeys(["musicgen", "audiogen"], "audio_lm")
CAUSAL = ("ode_init", "self_forcing")
NAMES = {  # in the table's order
    "dit": "DiT, for images",
    "unet": "DDPM",
    "text_unet": "Stable Diffusion 1 and 2",
    **{"sdxl": "SDXL", "sd3": "Stable Diffusion 3", "flux": "FLUX.1", "sana": "Sana"},
    **{"z_image": "Z-Image", "qwen_image": "Qwen-Image", "wan": "Wan 2.1 and 2.2, for video"},
    **{"sound_dit": "DiT, for sounds", "stable_audio": "Stable Audio Open"},
    **{"musicgen": "MusicGen and AudioGen", "tts": "OmniVoice"},
    **{"spectral": "Spectral codec", "seanet": "EnCodec"},
    **{"mimi": "Mimi", "dac": "DAC", "xcodec": "X-codec"},
    **{"band_unet": "Diffusion decoder, a U-Net", "band_filter": "Diffusion decoder, a filter"},
    "band_spectrogram": "Diffusion decoder, on magnitudes",
}
# By family: the section of docs/results.md, and the solvers that it shows to learn.
LEARNED = {
    "dit": ("digits", "flow dmd consistency ladd meanflow rcm scm"),
    "unet": ("ddpm-on-cifar-10", "dmd"),
    "wan": ("moving-digits", "flow dmd ladd meanflow rcm scm ode_init self_forcing"),
    "sound_dit": ("flows-over-a-codecs-latents", "flow dmd meanflow rcm"),
    "musicgen": ("language-models-of-audio", "musicgen audiogen"),
    "tts": ("text-to-speech", "tts"),
    "spectral": ("speech-codec", "compression"),
    "seanet": ("speech-codec", "compression"),
    "band_unet": ("diffusion-decoder", "diffusion"),
    "band_filter": ("diffusion-decoder", "diffusion"),
    "band_spectrogram": ("diffusion-decoder", "diffusion"),
}
RELEASED = {"unet": "dmd"}  # the solvers that have trained a family's released weights


def solvers_of(family):
    """The solvers that train a family, the commonest first."""
    kind = FAMILIES[family]
    causal = type(kind).with_causality is not ModelFamily.with_causality
    own = (name for name in SOLVERS if TRAINS.get(name, "denoiser") == kind.task)
    fitting = (name for name in own if causal or name not in CAUSAL)
    return sorted(fitting, key=lambda name: (name in CAUSAL, name != "flow", name != "dmd", name))


def table():
    general = solvers_of("dit")

    def listed(names):
        if not {*general} <= {*names}:
            return ", ".join(f"`{name}`" for name in names)
        return ", ".join(["All seven", *(f"`{name}`" for name in names if name not in general)])

    rows = [
        ["Family", "Shown to learn", "Only checked on a tiny instance", "Run on released weights"]
    ]
    rows.append(["---"] * 4)
    for family, title in NAMES.items():
        section, names = LEARNED.get(family, ("", ""))
        learned = [name for name in solvers_of(family) if name in names.split()]
        others = [name for name in solvers_of(family) if name not in learned]
        shown = f"[{listed(learned)}](docs/results.md#{section})" if learned else ""
        rows.append([title, shown, listed(others), listed(RELEASED.get(family, "").split())])
    lines = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"The seven methods for denoisers are {', '.join(f'`{n}`' for n in general)}.\n\n{lines}"


if __name__ == "__main__":
    README.write_text(MARKED.sub(lambda _: table(), README.read_text()))
