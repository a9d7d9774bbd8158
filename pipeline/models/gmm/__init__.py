"""Models that estimate the highband by Gaussian mixture regression."""
