"""Sources of frames: TSN's segments, and C3D's clips."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.random import Generator

from pycaffe_lite.data import lists
from pycaffe_lite.data.images import resize_opencv
from pycaffe_lite.data.sources.listed import ListSource, random_bits
from pycaffe_lite.data.transform import Transform
from pycaffe_lite.errors import InvalidInputError, import_extra, require
from pycaffe_lite.files import using
from pycaffe_lite.ir.memory import Array
from pycaffe_lite.ir.tensor import Shape
from pycaffe_lite.proto.caffe_pb2 import VideoDataParameter

TSN_FIELDS = "fix_crop more_fix_crop multi_scale scale_ratios max_distort is_flow"
USUAL_RATIOS = 1, 0.875, 0.75, 0.66
NEAR_ENOUGH = 2  # pixels by which a side may miss crop_size, and still be taken as that
# Of a crop, in quarters of the spare room.
CORNERS = (0, 0), (0, 4), (4, 0), (4, 4), (2, 2)
MORE_CORNERS = (0, 2), (4, 2), (2, 0), (2, 4), (1, 1), (1, 3), (3, 1), (3, 3)
MAX_FRAMES = 10_000


def _joined(frames: Sequence[Array]) -> Array:
    """Along the channels of height x width x channels."""
    sizes = {frame.shape[:2] for frame in frames}
    require(len(sizes) == 1, f"its frames differ in size: {sorted(sizes)}")
    return np.concatenate(frames, axis=2)


def _whole_numbers(line: lists.Line, words: Sequence[str]) -> list[int]:
    return list(map(int, lists.numbers_in(line, words)))


class SegmentSource(ListSource):
    """The channels go by segment, by frame, and then by colour or by the flow's two directions."""

    def __init__(self, param: VideoDataParameter, transform: Transform) -> None:
        super().__init__(param, transform, lists.read_lines(param.source))
        transform.warn_of_unused(TSN_FIELDS)
        count = param.num_segments * param.new_length
        require(0 < count <= MAX_FRAMES, "num_segments or new_length is out of range")
        self._is_flow = param.modality == param.FLOW
        self._pattern = param.name_pattern or (
            "flow_%c_%04d.jpg" if self._is_flow else "image_%04d.jpg"
        )
        channels = count * (2 if self._is_flow else 1 if param.grayscale else 3)
        if transform.mean_values.size:
            transform.mean_values = np.resize(transform.mean_values, (channels, 1, 1))

    def _frames(self, folder: str, number: int) -> Iterator[Array]:
        for fields in [(axis, number) for axis in "xy"] if self._is_flow else [(number,)]:
            try:
                name = self._pattern % fields
            except (TypeError, ValueError) as error:
                raise InvalidInputError(f"name_pattern {self._pattern!r}: {error}") from None
            has_colour = not (self._is_flow or self.param.grayscale)
            yield self.resized(self.read(os.path.join(folder, name), has_colour))

    def _training_crop(self, size: Shape, random: Generator) -> tuple[slice, slice]:
        param, side = self.transform.param, self.transform.crop
        sides = np.array([side, side])
        if param.multi_scale:
            lengths = (min(size) * np.array(param.scale_ratios or USUAL_RATIOS, np.float32)).astype(
                int
            )
            lengths[abs(lengths - side) <= NEAR_ENOUGH] = side
            pairs = np.argwhere(
                abs(np.subtract(*np.ix_(*[range(len(lengths))] * 2))) <= param.max_distort
            )
            require(len(pairs), "max_distort cannot be negative")
            sides = lengths[random.choice(pairs)]
        room = size - sides
        require(room.min() >= 0 and sides.min() > 0, f"a crop of {sides} does not fit in {size}")
        near = random.integers(room + 1)
        if param.fix_crop:
            near = room // 4 * random.choice([*CORNERS, *MORE_CORNERS * param.more_fix_crop])
        return slice(near[0], near[0] + sides[0]), slice(near[1], near[1] + sides[1])

    def sample(self, line: lists.Line, random: Generator) -> Sequence[Array]:
        param, transform = self.param, self.transform
        folder, *numbers = lists.fields_of(line, 3, "a folder, its count of frames and a label")
        count, label = _whole_numbers(line, numbers)
        span = count // param.num_segments
        choices = span - param.new_length + 1
        frames: list[Array] = []
        for segment in range(param.num_segments):
            skipped = 0
            if choices > 0:
                within = random.integers(choices) if transform.is_training else choices // 2
                skipped = segment * span + int(within)
            for number in range(skipped + 1, skipped + 1 + param.new_length):
                frames += self._frames(folder, number)
        picture = _joined(frames)
        if transform.is_training and transform.crop and transform.mean_image is None:
            part = picture[self._training_crop(picture.shape[:2], random)]
            picture = resize_opencv.resize(part, transform.crop, transform.crop)
        image = picture.transpose(2, 0, 1)
        window = transform.window(image, random_bits(random))
        if transform.param.is_flow and window[2].step == -1:
            image[::2] = 255 - image[::2]
        return transform.normalized(image, window), np.full((1, 1, 1), label)


class ClipSource(ListSource):
    """From folders of frames named 000001.jpg, or through OpenCV from video files."""

    def __init__(self, param: VideoDataParameter, transform: Transform) -> None:
        super().__init__(param, transform, lists.read_lines(param.source))
        transform.warn_of_unused("")
        self._span = param.new_length * param.sampling_rate
        require(0 < self._span <= MAX_FRAMES, "new_length or sampling_rate is out of range")
        if len(transform.mean_values) > 1:
            transform.mean_values = transform.mean_values.repeat(param.new_length, axis=0)

    def _jittered(self, count: int, random: Generator) -> int:
        require(count >= self._span, f"it has {count} frames, and a clip needs {self._span}")
        return int(random.integers(count - self._span + 1)) * self.transform.is_training

    def _from_video(self, name: str, first: int | None, random: Generator) -> Iterator[Array]:
        cv2 = import_extra("cv2", "video")
        with using(self.path_of(name)) as path:
            require(path.is_file(), "there is no such video file")
            video = cv2.VideoCapture(str(path))
            try:
                if first is None:
                    first = self._jittered(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), random)
                video.set(cv2.CAP_PROP_POS_FRAMES, first)
                for step in range(self._span - self.param.sampling_rate + 1):
                    is_read, frame = video.read()
                    require(is_read, f"its frame {first + step} cannot be read")
                    if step % self.param.sampling_rate == 0:
                        yield frame
            finally:
                video.release()

    def sample(self, line: lists.Line, random: Generator) -> Sequence[Array]:
        param = self.param
        has_start = param.use_image or not param.use_temporal_jitter
        what = "a path, a frame's number and a label" if has_start else "a path and a label"
        name, *words = lists.fields_of(line, 2 + has_start, what)
        *starts, label = _whole_numbers(line, words)
        if param.use_image:
            first = (
                1 + self._jittered(starts[0], random) if param.use_temporal_jitter else starts[0]
            )
            numbers = range(first, first + self._span, param.sampling_rate)
            frames = [self.read(os.path.join(name, f"{n:06d}.jpg"), True) for n in numbers]
        else:
            frames = list(self._from_video(name, starts[0] if starts else None, random))
        picture = _joined(list(map(self.resized, frames)))
        by_colour = picture.reshape(*picture.shape[:2], -1, 3).transpose(3, 2, 0, 1)
        image = by_colour.reshape(-1, *picture.shape[:2])
        values = self.transform.normalized(image, self.transform.window(image, random_bits(random)))
        return values.reshape(3, -1, *values.shape[1:]), np.array(label)
