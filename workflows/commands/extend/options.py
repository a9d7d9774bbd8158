"""The options of `extend`."""

from typing import Annotated, Literal

from msgspec import Meta

from highband.workflows.options import STRENGTH_HELP, ComputeOptions, Location, Strength, describe_option

type OutputRate = Annotated[int, Meta(gt=8000, le=384_000)]  # Hz
type InputRate = Annotated[int, Meta(ge=1000, le=384_000)]  # Hz


class ExtendOptions(ComputeOptions, frozen=True, kw_only=True):
    """The options of `extend`."""

    input: Annotated[
        Location,
        describe_option("a file, a directory, a list, a manifest, a shard, or - for raw 8 kHz mono", positional=True),
    ]
    output: Annotated[
        Location, describe_option("a file, a directory, or - for raw 16 kHz 16-bit samples", positional=True)
    ]
    model: Annotated[Location, describe_option("a trained model, or a bundled one: default, low-distortion")] = (
        "default"
    )
    strength: Annotated[Strength, describe_option(STRENGTH_HELP)] = 1.0
    format: Annotated[Literal["wav", "flac"] | None, describe_option("the output's format; default: wav")] = None
    rate: Annotated[
        OutputRate | Literal["same"] | None,
        describe_option("the output's sample rate in Hz; default: the input's, but at least 16000", metavar="same|HZ"),
    ] = None
    input_rate: Annotated[
        InputRate | None,
        describe_option("the sample rate in Hz of headerless files, such as .vox; default: 8000", metavar="HZ"),
    ] = None
    bits: Annotated[Literal[16, 24, "float"], describe_option("the output's sample format")] = 16
    split_channels: Annotated[bool, describe_option("write each channel to a file: call-1.wav, call-2.wav")] = False
    encoding: Annotated[
        Literal["pcm", "ulaw", "alaw"] | None,
        describe_option("the encoding of a pipe's input; default: 16-bit little-endian pcm"),
    ] = None
    overwrite: Annotated[
        bool, describe_option("also replace foreign files, edited outputs, and the outputs of other inputs")
    ] = False
    dry_run: Annotated[bool, describe_option("read every input, report what would happen, and write nothing")] = False
