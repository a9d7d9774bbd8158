"""Cross-band information: mutual information, highband entropy and their ratio, the certainty (chapter 4)."""
