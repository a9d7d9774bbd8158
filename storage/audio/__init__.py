"""Audio files: decoding, encoding and tags.

`decoding.open_recording` reads a file. `containers` splits it into streams, each with its own header: `signatures`
finds where a stream starts, and `uncompressed`, `compressed` and `mpeg` find its end and verify that it is complete.
`sndfile`, `ffmpeg` or `matroska` decodes each stream, and `joining` combines the results into one `Recording`.

`encoding.open_writer` writes WAV or FLAC, and `tags` copies metadata from an input to an output.
"""
