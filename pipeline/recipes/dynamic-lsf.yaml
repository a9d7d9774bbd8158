# The conference paper's dynamic LSF system at (5, 5, 3, 3).
base: dynamic-mfcc
front_end: {kind: lsf, narrow: 5, high: 3}
