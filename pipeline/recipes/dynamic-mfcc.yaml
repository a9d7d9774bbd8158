# The conference paper's dynamic MFCC system at (5, 5, 3, 3), with its own filters and 4-7 kHz distortions.
base: mfcc
front_end: {narrow: 5, high: 3, high_filters: 6, pre_emphasis: 0.97, magnitude: true}
memory: {kind: deltas, narrow: 5, high: 3, span: 8}
distortion_top: 7000
