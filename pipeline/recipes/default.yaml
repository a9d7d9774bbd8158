# That network with a noise excitation, trained against discriminators too, so that its highband sounds natural.
base: low-distortion
network: {noise: true}
loss: {pesq: 4.5, pesq_harm: 2.0, visqol: 5.0, lsd: 2.2, fricative_db: 0.045, tone_db: 0.35}
adversarial: {weight: 6.0, feature_matching: 6.0}
