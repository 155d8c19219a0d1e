"""Speech to text, with Whisper."""

import io
import os
from collections.abc import Iterable
from typing import Any

from ferrule.agent_types import AgentAudio
from ferrule.errors import MissingPluginError
from ferrule.registry import install_hint, require_allowed
from ferrule_hub._media import Directories, checked_directories, is_url, readable_file
from ferrule_hub._pipeline import PipelineTool

MAX_SECONDS = 3600
MAX_SAMPLES = 400_000_000  # of all channels together: an hour of stereo at 48 kHz fits
PLAIN_SAMPLE_RATE = 16_000


class SpeechToTextTool(PipelineTool):
    """Transcribes WAV, FLAC, Ogg or MP3 of any rate. `PipelineTool` describes the other arguments.

    Args:
        language: Such as "en"; by default it is detected.
        read: The directories whose files the model may name; by default the current one.
        allow: Hosts and networks that a URL may name besides the public ones, as for `VisitWebpageTool`.
    """

    name = "transcriber"
    description = "Write down the words that are spoken in a recording."
    inputs = {"audio": {"type": "audio", "description": "The recording, or its file's path or URL."}}
    output_type = "string"
    idempotent = untrusted = True
    default_checkpoint = "openai/whisper-large-v3-turbo"
    _libraries = ("torch", "transformers", "soundfile", "soxr")

    def __init__(
        self,
        model: Any = None,
        *,
        language: str | None = None,
        read: Directories | None = None,
        allow: Iterable[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        self.language, self.read, self.allow = language, checked_directories(read), allow

    def setup(self) -> None:
        from transformers import AutoModelForSpeechSeq2Seq

        self.model_class = self.model_class or AutoModelForSpeechSeq2Seq
        super().setup()

    def __call__(self, /, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        """The sound is read first: a bad file then loads no weights, and a sample rate is not stripped off."""
        sound = self._read(self.bind(args, kwargs)["audio"])
        return super().__call__(sound, sanitize_inputs_outputs=sanitize_inputs_outputs)

    def encode(self, audio: Any) -> Any:
        import soxr  # type: ignore[import-untyped]

        extractor = self.pre_processor.feature_extractor
        rate, samples = self._read(audio)
        samples = soxr.resample(samples, rate, extractor.sampling_rate)
        # By default all but Whisper's first window of 30 seconds would be cut off.
        whole = {"truncation": False, "padding": "longest"} if len(samples) > extractor.n_samples else {}
        return extractor(
            samples, sampling_rate=extractor.sampling_rate, return_tensors="pt", return_attention_mask=True, **whole
        ).to(self.model.dtype)

    def forward(self, inputs: Any) -> Any:
        is_long = inputs["input_features"].shape[-1] > self.pre_processor.feature_extractor.nb_max_frames
        return self.model.generate(**inputs, language=self.language, return_timestamps=is_long)

    def decode(self, outputs: Any) -> str:
        text: str = self.post_processor.batch_decode(outputs, skip_special_tokens=True)[0]
        return text.strip()

    def _read(self, audio: Any) -> tuple[int, Any]:
        """The rate, and one channel of samples between -1 and 1."""
        if is_url(audio):
            audio = _download(audio, self.allow)
        if isinstance(audio, AgentAudio):
            return _decoded(audio.to_string())
        if isinstance(audio, bytes):
            return _decoded(io.BytesIO(audio))
        if isinstance(audio, str | os.PathLike):
            return _decoded(readable_file(audio, self.read))
        return _mono(*audio) if isinstance(audio, tuple) and len(audio) == 2 else _mono(PLAIN_SAMPLE_RATE, audio)


def _download(url: str, allow: Iterable[str] | None) -> bytes:
    """The model chooses the address, so the request goes through the web tools' guard."""
    require_allowed("ferrule-tools-web")
    try:
        from ferrule_tools_web import download
    except ImportError:
        raise MissingPluginError(f"To transcribe a URL, {install_hint('web')}.") from None
    return download(url, allow)


def _decoded(file: Any) -> tuple[int, Any]:
    import soundfile  # type: ignore[import-untyped]

    try:
        with soundfile.SoundFile(file) as sound:
            _require_short(sound.frames, sound.channels, sound.samplerate)
            return _mono(sound.samplerate, sound.read(dtype="float32"))
    except soundfile.SoundFileError:
        raise ValueError("That is not a sound that can be read: convert it to WAV, FLAC, Ogg or MP3.") from None


def _mono(rate: Any, given: Any) -> tuple[int, Any]:
    import numpy

    samples = numpy.asarray(given)
    if samples.dtype.kind not in "if" or samples.ndim not in (1, 2) or not isinstance(rate, int) or rate < 1:
        raise TypeError("The audio must be a file's path, URL or bytes, samples at 16 kHz, or (rate, samples).")
    if not samples.size:
        raise ValueError("The recording is empty.")
    if samples.dtype.kind == "i":
        samples = samples / (2**31 if samples.dtype == numpy.int32 else 2**15)
    if samples.ndim == 2:
        samples = samples.mean(axis=int(samples.shape[1] <= samples.shape[0]))
    _require_short(len(samples), 1, rate)
    return rate, samples.astype("float32", copy=False)


def _require_short(frames: int, channels: int, rate: int) -> None:
    if frames > MAX_SECONDS * rate or frames * channels > MAX_SAMPLES:
        raise ValueError(
            f"The recording is over {MAX_SECONDS // 60} minutes or {MAX_SAMPLES:,} samples long: split it."
        )
