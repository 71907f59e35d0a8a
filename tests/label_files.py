"""Writing small labelled folders."""

import json
from dataclasses import replace

import numpy as np
from PIL import Image

from keras_rcnn_tx.data import Detections, write_detections

BOX = [10, 5, 30, 25]  # on a photo 80 wide and 50 high
ROW = "0 0.25 0.3 0.25 0.4\n"


def photo():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 80, 3), "uint8"))


def write(folder, files):
    """Write each text or image of `files` under `folder`; None stands for a photo."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (folder / name).write_bytes(content.encode())
        else:
            (content or photo()).save(folder / name)
    return folder


def voc(objects, filename="a.jpg", size=(50, 80)):
    def element(name, box, difficult=0):
        edges = "".join(
            f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
        facts = f"<name>{name}</name><difficult>{difficult}</difficult>"
        return f"<object>{part}{facts}<bndbox>{edges}</bndbox></object>"

    head = f"<filename>{filename}</filename>"
    head += f"<size><height>{size[0]}</height><width>{size[1]}</width></size>"
    return f"<annotation>{head}{''.join(element(*entry) for entry in objects)}</annotation>"


def coco(file_name, box):
    bbox = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    return json.dumps(
        {
            "images": [{"id": 0, "file_name": file_name}],
            "annotations": [{"id": 0, "image_id": 0, "category_id": 7, "bbox": bbox}],
            "categories": [{"id": 7, "name": "dog"}],
        }
    )


def cvat(shape):
    image = f'<image id="0" name="a.jpg" width="80" height="50">{shape}<tag label="day"/></image>'
    return f"<annotations><version>1.1</version>{image}</annotations>"


def labelled(*stems, row=ROW):
    """Return photos with YOLO label files, which lie under labels/ for a photo under images/."""
    labels = {f"{stem.replace('images/', 'labels/')}.txt": row for stem in stems}
    return {f"{stem}.jpg": None for stem in stems} | labels


def write_scenes(folder, scenes):
    """Write drawn scenes as a Pascal VOC folder."""
    files = {}
    for number, scene in enumerate(scenes):
        objects = [
            (scenes.class_names[k], box) for k, box in zip(scene.labels, scene.boxes, strict=True)
        ]
        files[f"{number:02}.png"] = Image.fromarray(scene.image)
        files[f"{number:02}.xml"] = voc(objects, size=scene.size)
    return write(folder, files)


def write_outlines(folder, scenes):
    """Write drawn scenes, with their masks and keypoints, as a COCO folder."""
    write(folder, {f"{n:02}.png": Image.fromarray(scene.image) for n, scene in enumerate(scenes)})
    names, found = tuple(scenes.class_names), []
    for s in scenes:
        boxes = Detections(s.boxes, s.labels, np.ones(len(s.labels)), names, s.size)
        found.append(replace(boxes, cutouts=s.cutouts, keypoints=s.keypoints, skeleton=s.skeleton))
    write_detections(folder / "all.json", "coco", sorted(folder.iterdir()), found, as_data_set=True)
    return folder
