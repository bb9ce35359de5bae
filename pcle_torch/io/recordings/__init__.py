"""Videos, stacks and folders of frames, each read as a stream of grey frames."""
