# MFCCs with delta features at (8, 2, 6, 2) and L = 8 (thesis section 5.3).
base: mfcc
front_end: {narrow: 8, high: 6}
memory: {kind: deltas, narrow: 2, high: 2, span: 8}
