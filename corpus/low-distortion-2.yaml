# The second training of the model `low-distortion`, which starts from the weights that the recipe `low-distortion` gives.
base: low-distortion
loss: {pesq: 2.3, pesq_harm: 2.0, visqol: 5.0, lsd: 2.2, fricative_db: 0.022}
descent: {rate: 0.002}
