"""`info`: describe a model or a feature store."""
