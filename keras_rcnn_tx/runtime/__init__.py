"""All that happens around a graph. It runs exports, and needs neither Keras nor a framework."""

from .exports import ExportedDetector, ExportedTranslator, load
from .video.reading import Frame, Video
from .video.tracking import Tally
from .video.writing import video_writer
