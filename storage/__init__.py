"""Everything that is stored: audio, corpora, feature stores, models and outputs, at local paths or URLs."""
