# A tree small enough for a few minutes of speech.
base: mfcc
front_end: {gain: log_ratio}
memory: {kind: tree, levels: 2, children: 2, fuzziness: 2, min_flatness: 0.6}
mixture: {components: 12, tolerance: 1.0e-3, variance_floor: 1.0e-3}
