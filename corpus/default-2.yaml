# The second training of the model `default`. The first leaves its highband about 2 dB too weak.
base: default
loss: {envelope_db: 0.3, lsd: 3.5}
descent: {steps: 1050, pieces: 10, rate: 0.0007}
adversarial: {rate: 0.001}
