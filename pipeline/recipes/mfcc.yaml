# The memoryless MFCC dual-mode system (thesis section 5.2).
front_end: {kind: mfcc, narrow: 10, high: 7}
channel: {kind: g712}
memory: {kind: none}
mixture: {components: 128, covariance: full, tolerance: 1.0e-5, momentum: 0.9}
