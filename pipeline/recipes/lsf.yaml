# The memoryless LSF dual-mode system (thesis chapter 3).
base: mfcc
front_end: {kind: lsf, narrow: 10, high: 7}
