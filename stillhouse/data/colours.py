"""Converts HDR and wide-gamut colours to SDR with BT.709's primaries, which are also sRGB's.

The numbers that name curves and primaries are those of ITU-T H.273, as in FFmpeg, PNG and AVIF.
Colours are float arrays [..., 3].
"""

import numpy as np

UNSPECIFIED = 2
PQ, HLG = 16, 18
HDR = {PQ: "PQ", HLG: "HLG"}
# Curves that are plain powers, too far from the usual ones to be shown as they are.
GAMMAS = {5: 2.8, 8: 1.0, 17: 2.6}

Primaries = tuple[float, ...]  # x and y of white, red, green and blue
_D65, _P3 = (0.3127, 0.3290), (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
BT709: Primaries = (*_D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060)
BT2020: Primaries = (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046)
# Those of SD television are left out: they are close to BT.709's, and players take them as such.
WIDE_GAMUTS = {9: BT2020, 11: (0.314, 0.351, *_P3), 12: (*_D65, *_P3)}

_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_VIDEO_GAMMA = 2.4  # BT.1886
_WHITE_NITS = 203  # HDR's reference white, by BT.2408
_KNEE = 0.8  # of SDR's white, where highlights begin to be compressed


def sdr_video(signal: np.ndarray, transfer: int, primaries: Primaries) -> np.ndarray:
    """Convert a video's R'G'B' in [0, 1] to BT.709's, tone-mapping it if it is HDR."""
    if transfer in HDR:
        nits = _pq_nits(signal) if transfer == PQ else _hlg_nits(signal)
        light = _tone_mapped(in_bt709(nits / _WHITE_NITS, primaries))
    else:
        light = in_bt709(signal ** GAMMAS.get(transfer, _VIDEO_GAMMA), primaries)
    return np.asarray(light.clip(max=1) ** (1 / _VIDEO_GAMMA))


def in_bt709(light: np.ndarray, primaries: Primaries) -> np.ndarray:
    """Convert linear light to BT.709's primaries and white. Negative amounts are clipped."""
    matrix = np.linalg.solve(_to_cones(BT709), _to_cones(primaries))
    return np.asarray(np.maximum(light @ matrix.T.astype(light.dtype), 0))


def srgb_decoded(signal: np.ndarray) -> np.ndarray:
    upper = ((signal + 0.055) / 1.055) ** 2.4
    return np.asarray(np.where(signal <= 0.04045, signal / 12.92, upper))


def srgb_encoded(light: np.ndarray) -> np.ndarray:
    upper = 1.055 * light ** (1 / 2.4) - 0.055
    return np.asarray(np.where(light <= 0.0031308, light * 12.92, upper))


def as_bytes(signal: np.ndarray) -> np.ndarray:
    return np.asarray((signal * 255).clip(0, 255).round(), np.uint8)


def _to_cones(primaries: Primaries) -> np.ndarray:
    """The matrix from linear RGB to Bradford's cone responses, relative to those of its white."""
    x, y = np.reshape(primaries, (4, 2)).T
    cones = _BRADFORD @ np.stack([x, y, 1 - x - y])
    relative = cones[:, 1:] / cones[:, :1]
    matrix: np.ndarray = relative * np.linalg.solve(relative, np.ones(3))
    return matrix


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    """BT.2100's PQ EOTF."""
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    power = signal ** (1 / m2)
    nits: np.ndarray = 10_000 * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1)
    return nits


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    """BT.2100's HLG EOTF, on the reference display of 1,000 nits, whose system gamma is 1.2."""
    a, b, c = 0.17883277, 0.28466892, 0.55991073
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    luminance = scene @ np.array([[0.2627], [0.6780], [0.0593]], scene.dtype)
    nits: np.ndarray = 1000 * luminance**0.2 * scene
    return nits


def _tone_mapped(light: np.ndarray) -> np.ndarray:
    """Compress light above the knee into what is left below 1, by Reinhard's x / (1 + x).

    A pixel's channels share one gain, which keeps its hue. The curve is the same for every frame,
    so nothing flickers.
    """
    peak = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
    over = (peak - _KNEE) / (1 - _KNEE)
    mapped: np.ndarray = light * ((_KNEE + (1 - _KNEE) * over / (1 + over)) / peak)
    return mapped
