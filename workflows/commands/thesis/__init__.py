"""The `thesis` workflow step: reproduce the thesis's experiments on a corpus."""
