"""The layout of the demo's report: the bundled models' listening examples first, then the scores of all systems."""

from highband.workflows.commands.evaluate.report import ReportLayout
from highband.workflows.commands.evaluate.systems import BASELINE, ORIGINAL
from highband.workflows.reporting.reports import Section

INTRODUCTION = Section(
    "Hear the difference",
    "A telephone removes everything above about 3.4 kHz, and highband restores it from what is left. Play Telephone,"
    " and while it plays, press play on Extended or Original: playback continues from the same position. Use"
    " headphones, and listen to “s”, “sh” and “f”. The spectrograms show the restored band.",
)
TREE_NOTE = (
    "demo-tree is a toy. It can win on lsd and the other spectral errors, because it estimates the mean highband and"
    " was trained on the same four speakers. highband extend uses default."
)
PLAYER_CAPTIONS = {
    BASELINE: "Telephone (upsampled)",
    "default": "Extended (default)",
    "low-distortion": "Extended (low-distortion)",
    ORIGINAL: "Original",
}


def build_layout(training_hours: float) -> ReportLayout:
    """Return the layout of the demo's report, for a tree that was trained on `training_hours` of speech."""
    system_descriptions = {
        BASELINE: "The baseline: the output of a simulated telephone channel, resampled to 16 kHz.",
        "default": "The bundled neural network, trained to sound natural.",
        "low-distortion": "A second bundled network, trained for the best PESQ. Its highband is smoother.",
        "demo-tree": (
            f"The thesis's tree of Gaussian mixtures, which this demo trained on {60 * training_hours:.1f}"
            " minutes of speech to exercise prepare and train. Its audio is in the directory extended-by-demo-tree."
        ),
    }
    systems = Section(
        "Systems",
        f"None of the scores below comes from a listening test. {TREE_NOTE}",
        [{"system": label, "description": text} for label, text in system_descriptions.items()],
    )
    return ReportLayout("highband demo", INTRODUCTION, PLAYER_CAPTIONS, [systems])
