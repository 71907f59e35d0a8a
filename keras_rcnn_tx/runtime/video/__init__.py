"""Video files, cameras and streams: reading, tracking and writing."""
