"""`prepare`: extract a corpus's features and targets into a feature store."""
