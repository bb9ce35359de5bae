"""The release, which atlases and results record."""

__version__ = "0.3.0"
