# Codebook mapping (thesis section 2.3.3.2): the mean highband of the nearest narrowband codeword.
base: mfcc
mixture: {components: 256, covariance: codebook, tolerance: 1.0e-3}
