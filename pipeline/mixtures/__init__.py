"""Gaussian mixtures: weighted EM, the temporally-extended tree and regression. Nothing here is specific to speech.

A *point* is one vector, x or [x, y], and arrays of points have shape ``(point, dimension)``. Read in this order:

- `config`: the settings that recipes hold
- `quadratic`: the feature expansion that turns a Gaussian's log-density into a matrix product
- `gaussians`: the mixture, and the standardization of points
- `em`: fitting a mixture, with `sparse` for large ones
- `regression`: estimating y from x, with `beam` for large trees
- `tree`: splitting one state of the temporally-extended mixture
- `discriminant`, `fine_tuning`, `adaptation`: extensions that are not in the thesis
- `estimator`: the scikit-learn interface to `em`, with `conditioning` for arbitrarily scaled data

Section, table and equation numbers refer to Nour-Eldin's thesis.
"""
