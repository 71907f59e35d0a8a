"""Giving each label its image, and never a namesake that belongs to another split or folder."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_rcnn_tx.data.detection.formats.record import Record
from keras_rcnn_tx.data.detection.image_index import ImageIndex, as_path
from keras_rcnn_tx.data.detection.portions import seen_names
from keras_rcnn_tx.data.detection.splits import are_apart, splits_named_in
from keras_rcnn_tx.runtime.errors import listing
from keras_rcnn_tx.runtime.text.lines import read_lines

#: Where so many labels of one file or folder find unclaimed images elsewhere, the images were moved.
MOVED = 10


@dataclass(slots=True)
class Match:
    record: Record
    images: list[Path]  # one, unless it is unclear or lost
    splits: set[str]  # what the label's own path and fields state
    elsewhere: bool = False  # whether another folder suits the label better than the image's
    other_split: bool = False
    namesake: Path | None = None  # an image that was found, and is not the label's

    @property
    def image(self) -> Path | None:
        return self.images[0] if len(self.images) == 1 else None

    @property
    def is_stray(self) -> bool:
        return self.elsewhere or self.other_split

    @property
    def fault(self) -> str:
        if self.namesake:
            return f"is missing; {self.namesake} belongs to another folder or split"
        return f"could be {listing(self.images, 3)}" if self.images else "is missing"

    def disown(self) -> None:
        self.namesake, self.images = self.images[0], []


def match_labels(
    records: Sequence[Record],
    index: ImageIndex,
    splits_of: Callable[[Path], set[str]],
    problems: list[str],
) -> list[Match]:
    """Return the match of each record. `splits_of` gives the splits that a file's path states."""
    matches = [_match(record, index, splits_of(record.source)) for record in records]
    has_rival = _rivalry(matches)
    groups = collections.defaultdict(list)
    for match in matches:
        source = match.record.source
        if match.image:
            place = source.parent if match.record.has_own_file else source
            groups[place, source.suffix, match.record.split].append(match)
    for (place, *_), group in groups.items():
        if not (strays := [match for match in group if match.is_stray]):
            continue
        # One list may well deal the images of a folder `train` out to several splits.
        has_home = len(strays) < len(group) or any(
            (m.other_split and (m.elsewhere or m.record.has_own_file))
            or _names_another_folder(m, index)
            for m in strays
        )
        if any(map(has_rival, strays)) or (has_home and len(strays) < MOVED):
            for match in strays:
                match.disown()
        elif has_home or any(match.other_split for match in strays):
            images = listing([match.image for match in strays], 3)
            problems.append(f"{place}: labels images of another folder or split: {images}.")
    return matches


def match_lists(
    lists: Sequence[tuple[str, Path]], index: ImageIndex, problems: list[str]
) -> dict[Path, set[str]]:
    """Return the splits of the images that lists name. Each list comes after its split."""
    matches = [
        _match(Record(file, [name], split=split), index, set())
        for split, file in dict.fromkeys(lists)
        for name in dict.fromkeys(seen_names(filter(None, map(str.strip, read_lines(file)))))
    ]
    has_rival = _rivalry(matches)
    listed, done = collections.defaultdict(set), set()
    for match in matches:
        [name], split = match.record.references, str(match.record.split)
        # A bare name may take an image out of any folder; a path says where the image was.
        if match.is_stray and (has_rival(match) or _names_another_folder(match, index)):
            match.disown()
        images = match.images
        if len(images) > 1:
            if (id(images), split) in done:
                continue
            done.add((id(images), split))
            images = [image for image in images if index.splits_of(image.parent) <= {split}]
        for image in images:
            listed[image].add(split)
        if not images:
            problems.append(f"{match.record.source}: lists {name}, which {match.fault}.")
    return dict(listed)


def _names_another_folder(match: Match, index: ImageIndex) -> bool:
    written, [image] = as_path(match.record.references[0]), match.images
    if are_apart(splits_named_in(written.parent.parts[-2:]), index.splits_of(image.parent)):
        return True
    return bool(written.parent.name) and image.parent not in index.home(str(written), Path(), set())


def _match(record: Record, index: ImageIndex, file_splits: set[str]) -> Match:
    source, names = record.source, record.references
    stated = {record.split} if record.split else file_splits
    if image := record.image or index.as_written(names[0], source):
        return Match(record, [image], stated)
    for at, name in enumerate(names):
        exact = index.as_written(name, source) if at else None
        if images := [exact] if exact else index.by_name(name, source, stated, names[at + 1 :]):
            break
    match = Match(record, images, stated)
    if match.image:
        folder = match.image.parent
        written = set() if at else splits_named_in(as_path(name).parent.parts[-2:])
        match.elsewhere = folder not in index.home(name, source, written or stated)
        match.other_split = are_apart(written or stated | file_splits, index.splits_of(folder))
    return match


def _rivalry(matches: Sequence[Match]) -> Callable[[Match], bool]:
    """Return a test of whether a stray's image has a label of the same format that suits it better."""
    owners = collections.defaultdict(set)
    for match in matches:
        if not match.is_stray:
            owners[match.image, match.record.source.suffix].add(frozenset(match.splits))

    def has_rival(stray: Match) -> bool:
        rivals = owners.get((stray.image, stray.record.source.suffix), ())
        return any(stray.record.has_own_file or are_apart(stray.splits, other) for other in rivals)

    return has_rival
