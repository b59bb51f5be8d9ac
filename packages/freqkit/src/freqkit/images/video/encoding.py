"""Encoding of frames as H.264 or VP9 with PyAV, together with the audio of their source."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from freqkit.errors import UserError
from freqkit.images.decoding import ensure_rgb
from freqkit.images.video.decoding import INTERPOLATION, open_container, resolve_matrix, wrap_decoding_errors
from freqkit.images.video.frames import Clip, Frame

_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
# Without B-frames, each packet's duration is its frame's, also at a variable frame rate.
_H264_OPTIONS = {"preset": "veryfast", "crf": "18", "bf": "0"}
_VP9_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "row-mt": "1", "crf": "20", "b": "0"}
_AUDIO_SAMPLE_RATE = 48_000


def write_video(path: Path, frames: Iterable[Frame], clip: Clip) -> None:
    """Write `frames`, which have one size, in the container that the suffix names. `clip` has the metadata."""
    muxer, frames = _MUXERS[path.suffix.lower()], iter(frames)
    options = {"movflags": "+faststart"} if muxer in ("mp4", "mov") else {}
    first_frame = next(frames)
    with ExitStack() as stack:
        source = stack.enter_context(open_container(clip.audio_file)) if clip.audio_file else None
        try:
            with av.open(f"file:{path}", "w", muxer, container_options=options) as output:
                video = _VideoEncoder(output, clip, first_frame.image.size)
                audio = _AudioCopier(output, source, clip.audio_file or path)
                for frame in chain([first_frame], frames):
                    video.write_frame(frame)
                    audio.copy_until(frame.time)
                video.write_frame(None)
                audio.copy_until(math.inf)
        except av.FFmpegError as error:
            raise UserError(f"cannot write {path}: {error.strerror}") from error


class _VideoEncoder:
    def __init__(self, output: OutputContainer, clip: Clip, size: tuple[int, int]) -> None:
        self._output, self._time_base, self._reformatter = output, clip.time_base, VideoReformatter()
        self._durations: dict[int | None, int] = {}
        if is_webm := output.format.name == "webm":
            self._stream = output.add_stream("libvpx-vp9", clip.frame_rate, _VP9_OPTIONS)
        else:
            self._stream = output.add_stream("libx264", clip.frame_rate, _H264_OPTIONS)
        context, tags = self._stream.codec_context, clip.color_tags
        context.width, context.height = size
        # H.264 can subsample the chroma only at even sizes.
        context.pix_fmt = "yuv420p" if is_webm or not any(length % 2 for length in size) else "yuv444p"
        context.thread_type = "AUTO"
        self._stream.time_base = context.time_base = clip.time_base
        context.sample_aspect_ratio = clip.pixel_aspect
        self._matrix = resolve_matrix(tags.matrix, clip.size)
        # At another size, players might assume another matrix.
        context.colorspace = tags.matrix if size == clip.size else self._matrix
        context.color_range = tags.range or ColorRange.MPEG
        context.color_primaries, context.color_trc = tags.primaries, tags.transfer

    def write_frame(self, frame: Frame | None) -> None:
        """Encode `frame`. None flushes the encoder."""
        for packet in self._stream.encode(self._convert_frame(frame) if frame else None):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._output.mux(packet)

    def _convert_frame(self, frame: Frame) -> av.VideoFrame:
        context = self._stream.codec_context
        pixels = np.asarray(ensure_rgb(frame.image))
        converted = self._reformatter.reformat(
            av.VideoFrame.from_ndarray(pixels, "rgb24"),
            format=context.pix_fmt,
            dst_colorspace=self._matrix,
            dst_color_range=context.color_range,
            interpolation=INTERPOLATION,
        )
        converted.colorspace = context.colorspace
        converted.pts, converted.time_base = round(frame.time / self._time_base), self._time_base
        self._durations[converted.pts] = round(frame.duration / self._time_base)
        return converted


class _AudioCopier:
    """Copies each audio stream's packets, or transcodes them if the output's container does not allow their codec."""

    def __init__(self, output: OutputContainer, source: av.container.InputContainer | None, path: Path) -> None:
        self._output, self._time = output, -math.inf
        self._streams: dict[int, av.AudioStream] = {}
        self._transcoded_indices = set[int]()
        # A stream in a codec that FFmpeg does not know has no context.
        streams = [stream for stream in source.streams.audio if stream.codec_context] if source else []
        for stream in streams:
            if stream.codec_context.codec.canonical_name in output.supported_codecs:
                target = output.add_stream_from_template(stream, opaque=True)
            else:
                layout = "mono" if stream.codec_context.layout.nb_channels == 1 else "stereo"
                codec: Any = "libopus" if output.format.name == "webm" else "aac"
                target = output.add_stream(codec, _AUDIO_SAMPLE_RATE, layout=layout)
                self._transcoded_indices.add(stream.index)
            target.disposition = stream.disposition
            target.metadata.update({key: x for key, x in stream.metadata.items() if key in ("language", "title")})
            self._streams[stream.index] = target
        self._packets = self._read_packets(source.demux(*streams) if source and streams else (), path)

    def copy_until(self, time: Fraction | float) -> None:
        """Mux the audio packets up to `time` seconds. Interleaving with the video keeps the muxer's buffer small."""
        while self._time <= time and (packet := next(self._packets, None)) is not None:
            if packet.pts is not None:
                self._time = float(packet.pts * packet.time_base)
            self._output.mux(packet)

    def _read_packets(self, packets: Iterable["av.Packet[Any]"], path: Path) -> Iterator["av.Packet[Any]"]:
        with wrap_decoding_errors(path):
            for packet in packets:
                target = self._streams[packet.stream_index]
                if packet.stream_index in self._transcoded_indices:
                    for frame in packet.decode():
                        yield from target.encode(frame)
                elif packet.size:
                    packet.stream = target
                    yield packet
        for index in self._transcoded_indices:
            yield from self._streams[index].encode(None)
