# The first training of the model `default`, which starts from the weights of `low-distortion`.
base: default
descent: {steps: 4500, pieces: 10, rate: 0.0015}
