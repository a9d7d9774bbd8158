# Linear mapping (thesis section 2.3.3.1): one Gaussian's regression is the least-squares line.
base: mfcc
mixture: {components: 1}
