"""Every page of a TIFF and every frame of an animation, as an image of its own."""

from collections.abc import Iterable, Iterator
from typing import Any

from .reading import (
    ImageFile,
    UnreadableImage,
    frames_of,
    in_memory,
    is_file,
    opened,
    reading,
    upright,
)


class Frames:
    """All the images in `files`, for a detector's `detect` or `stream`. They are read as needed.

    `places` has each image's file and frame, from 0. A file of one image has the frame None.
    Pass the model's own `stretch_deep`.

    >>> import io
    >>> from PIL import Image
    >>> first, second = Image.new("L", (4, 4), 0), Image.new("L", (4, 4), 9)
    >>> first.save(stack := io.BytesIO(), "TIFF", append_images=[second])
    >>> [image.getpixel((0, 0)) for image in Frames([stack])]
    [(0, 0, 0), (9, 9, 9)]
    """

    def __init__(self, files: ImageFile | Iterable[ImageFile], stretch_deep: bool = True) -> None:
        given: Any = [files] if is_file(files) else files
        self.stretch_deep = stretch_deep
        self.places: list[tuple[Any, int | None]] = []
        self._files = []
        for file in given:
            content = in_memory(file)
            frames = frames_of(content)
            frames = frames if len(frames) > 1 else []
            self._files.append((content, frames))
            self.places += [(file, frame) for frame in frames] if frames else [(file, None)]

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Any]:
        for file, frames in self._files:
            # A plain file is left for the detector, which decodes several at once.
            yield from self._decoded(file, frames) if frames else [file]

    def _decoded(self, file: Any, frames: list[int]) -> Iterator[Any]:
        """Yield each frame or its error. A GIF's frames build on each other, so one pass reads all."""
        with reading(file), opened(file) as decoder:
            for frame in frames:
                try:
                    with reading(file, f", frame {frame}"):
                        image: Any = upright(decoder.at(frame), self.stretch_deep).copy()
                except UnreadableImage as error:
                    image = error
                yield image


def place_as_json(file: Any, frame: int | None) -> dict[str, Any]:
    return {"image": str(file)} if frame is None else {"image": str(file), "frame": frame}
