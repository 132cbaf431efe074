"""Feature extraction and the encoders that are fitted on each training fold."""
