"""Helpers that the tests of several commands share."""

import pytest

SMALL_RECIPE = {"base": "mfcc", "mixture": {"components": 1}}
SMALL_CERTAINTY_GRID = {"seeds": 1, "components": 1, "codebook_frames": 1000, "spans": [], "narrow": [], "high": []}


def fail_on_connect():
    """Pass this as `client` to assert that a command computes nothing."""
    pytest.fail("the command connected to a cluster")


def fail_on_compute(*_arguments, **_keywords):
    """Set this as Dask's `scheduler` to assert that a graph is built lazily."""
    pytest.fail("the default scheduler was used")


def wait_for_media(page):
    """Wait until every image and audio player of the browser's `page` has decoded its content."""
    page.wait_for_function("[...document.querySelectorAll('img, audio')].every(e => e.naturalWidth || e.duration > 1)")
