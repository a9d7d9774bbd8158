"""The default model: a small recurrent network that controls a DSP synthesiser, and is trained through it.

`analysis` computes the features and the excitation of each 8 kHz frame, `estimator` maps the features to *synthesis
parameters*, and `synthesis` turns those into a 16 kHz frame. `processor` chains the three in NumPy. `training` chains
them in JAX, and differentiates `loss`, which scores the output waveform. Only `training` and `loss` need JAX.

Arrays have the layout ``(frame, channel, ...)``, so that many streams are computed together. In training, the channel
axis is the batch.
"""
