import base64
import io

import numpy as np
import soundfile

from highband.workflows import demo
from tests.workflows.commands.helpers import wait_for_media

PLAYER_CAPTIONS = ["Telephone (upsampled)", "Extended (default)", "Extended (low-distortion)", "Original"]


def decode_player(player):
    return soundfile.read(io.BytesIO(base64.b64decode(player.get_attribute("src").partition(",")[2])))[0]


def compute_highband_fraction(samples):
    power = np.abs(np.fft.rfft(samples)) ** 2
    return power[np.fft.rfftfreq(len(samples), 1 / 16000) > 4500].sum() / power.sum()


def click_play(player):
    player.click(position={"x": 25, "y": player.bounding_box()["height"] / 2})


def test_demo(tmp_path, client, run_in_browser):
    result = demo(tmp_path, client=client)
    systems = {row["system"]: row for row in result["systems"]}
    assert list(systems) == ["upsampled", "default", "low-distortion", "demo-tree"]
    baseline, *extenders = systems.values()
    assert max(row["lsd"]["high"] for row in extenders) < baseline["lsd"]["low"]
    assert [label for label, row in systems.items() if "model_lsd_mrs" in row] == ["demo-tree"]
    for name in ("narrowband", "extended-by-demo-tree", "extended-by-default"):
        assert len(list((tmp_path / name).glob("*.wav"))) == 8

    @run_in_browser
    def check_listening_examples(page):
        page.goto(f"file://{result['report']}")
        wait_for_media(page)
        example = page.locator("section:has(audio)").first
        assert example.locator("figcaption").all_inner_texts() == PLAYER_CAPTIONS
        assert set(page.locator("figcaption").all_inner_texts()) == set(PLAYER_CAPTIONS)
        telephone, extended, *_ = players = example.locator("audio").all()
        assert all(player.bounding_box()["y"] < page.viewport_size["height"] - 50 for player in players)
        telephone_fraction, *other_fractions = (compute_highband_fraction(decode_player(player)) for player in players)
        assert min(other_fractions) > 100 * telephone_fraction

        telephone.evaluate("player => { player.currentTime = 1; player.playbackRate = 0.0625 }")  # so it cannot end
        click_play(telephone)
        page.wait_for_function("player => player.currentTime > 1", arg=telephone.element_handle())
        click_play(extended)
        page.wait_for_function("player => player.played.length", arg=extended.element_handle())
        assert telephone.evaluate("player => player.paused")
        assert extended.evaluate("player => player.played.start(player.played.length - 1)") >= 1
