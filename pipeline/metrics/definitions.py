"""The description, direction and averaging rule of each score."""

from typing import Literal, NamedTuple

MODEL_PREFIX = "model_"  # marks a distortion computed from a system's estimated LP model instead of its audio


class ScoreDefinition(NamedTuple):
    """How to interpret and average a score.

    Attributes
    ----------
    is_frame_mean : bool
        Whether files are weighted by duration. Otherwise they have equal weights.
    is_rms : bool
        Whether values are averaged as a root mean square.
    needs_reference : bool
        Whether the score compares a signal with the original. If not, the original has a score of its own.
    """

    better: Literal["higher", "lower"]
    description: str
    is_frame_mean: bool = False
    is_rms: bool = False
    needs_reference: bool = True

    @property
    def sign(self) -> int:
        """1 if higher is better, otherwise -1."""
        return 1 if self.better == "higher" else -1


SCORES = {
    "mos": ScoreDefinition(
        "higher",
        "DistillMOS: a network's prediction of listeners' mean opinion score, from 1 to 5. It is not a listening test.",
        needs_reference=False,
    ),
    "pesq": ScoreDefinition("higher", "Wideband PESQ: quality, from 1 to 4.64. It penalizes excess highband most."),
    "visqol": ScoreDefinition("higher", "ViSQOL: quality, from 1 to 5, predicted from spectrogram similarity."),
    "stoi": ScoreDefinition("higher", "STOI: predicted intelligibility, from 0 to 1."),
    "estoi": ScoreDefinition("higher", "ESTOI: predicted intelligibility, from 0 to 1, also in modulated noise."),
    "lsd": ScoreDefinition("lower", "Full-band log-spectral distance in bels, as in neural bandwidth extension."),
    "envelope_db": ScoreDefinition("lower", "Level error in six bands from 4 to 7 kHz, during active speech."),
    "join_db": ScoreDefinition("lower", "Level error in the transition band, from 3.1 to 4.3 kHz."),
    "hiss_db": ScoreDefinition("lower", "Excess highband level in the quietest 10% of frames. No excess scores 0."),
    "kept_db": ScoreDefinition("higher", "Passband SNR from 400 to 2800 Hz, which extension should not alter."),
    "lsd_mrs": ScoreDefinition("lower", "Mean highband LP LSD, in dB (Eq. 3.22).", is_frame_mean=True),
    "lsd_rms": ScoreDefinition("lower", "RMS highband LP LSD, in dB (Eq. 3.23).", is_frame_mean=True, is_rms=True),
    "cosh": ScoreDefinition("lower", "COSH distortion, dominated by large gain errors (Eq. 3.26).", is_frame_mean=True),
    "itakura": ScoreDefinition("lower", "Itakura distortion, which ignores the gain (Eq. 3.28).", is_frame_mean=True),
}
LP_DISTORTIONS = ("lsd_mrs", "lsd_rms", "cosh", "itakura")
SCORE_GROUPS = {  # the title and columns of each table of means
    "Perceptual scores": ("mos", "pesq", "visqol", "stoi", "estoi"),
    "Spectral errors": ("lsd", "envelope_db", "join_db", "hiss_db", "kept_db"),
    "LP distortions of the audio": LP_DISTORTIONS,
    "LP distortions of the estimated model": tuple(MODEL_PREFIX + name for name in LP_DISTORTIONS),
}


def get_definition(score_name: str) -> ScoreDefinition:
    """Return the definition of `score_name`, ignoring any `MODEL_PREFIX`."""
    return SCORES[score_name.removeprefix(MODEL_PREFIX)]
