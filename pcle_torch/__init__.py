"""Search and classify probe-based confocal laser endomicroscopy videos."""
