# A recurrent network, trained through its synthesiser on scores against the original. It needs the `train` extra.
front_end: {kind: waveform}
channel: {kind: calls, copies: 3}
network: {layers: 2, width: 96, memory: 64, hidden: 128}
