"""Numerical code: arrays in, arrays out. It uses neither Dask nor the user's files.

Equation, table and section numbers refer to A. H. Nour-Eldin, *Quantifying and Exploiting Speech Memory
for the Improvement of Narrowband Speech Bandwidth Extension*, PhD thesis, McGill University, 2013.

Array shapes name their axes, as in ``(frame, bin)``. Audio samples are float32, with full scale at 1. *Narrowband*
signals are sampled at 8 kHz and *wideband* signals at 16 kHz; the *highband* is 4-8 kHz.
"""
