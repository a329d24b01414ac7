"""Real audio files."""

import json

import av
import numpy as np
import soundfile


def sine(hertz, seconds, rate, level=0.5):
    return level * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_sound(path, samples, rate):
    """`samples` is [T] or [T, C]. The suffix chooses the format."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples, suffix = np.asarray(samples, np.float32).reshape(len(samples), -1), path.suffix.lower()
    if suffix not in (".m4a", ".mp3"):
        with soundfile.SoundFile(path, "w", rate, samples.shape[1], format=suffix[1:]) as file:
            for start in range(0, len(samples), rate):
                file.write(samples[start : start + rate])
        return path
    layout = ("mono", "stereo")[samples.shape[1] - 1]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("aac" if suffix == ".m4a" else "mp3", rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.T.copy(), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def pitch_of(wav, rate):
    """The strongest frequency."""
    wav = np.asarray(wav).reshape(-1, wav.shape[-1])[0]
    return np.abs(np.fft.rfft(wav * np.hanning(len(wav)))).argmax() * rate / len(wav)


def write_beeps(folder, seconds=(0.1, 0.25, 0.3, 0.6, 0.7, 1.0, 1.0, 1.2)):
    """Captioned sines of different lengths, at 8 kHz, with a manifest."""
    rows = []
    for n, length in enumerate(seconds):
        path = write_sound(folder / f"beep {n}.wav", sine(200 + 100 * n, length, 8000), 8000)
        texts = [f"beep {n}", f"sine {n}"]
        rows.append(
            {"path": path.name, "duration": length, "sample_rate": 8000, "description": texts}
        )
    (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
