"""The release, which atlases and results record."""

__version__ = "0.2.0"
