"""All that happens around a graph. It runs exports, and needs neither Keras nor a framework."""

from .exports import ExportedDetector, ExportedTranslator, load
