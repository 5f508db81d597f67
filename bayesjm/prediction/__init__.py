"""Predictions.

The three questions are in `markers` (a marker's value), `dynamic` (a subject's risks) and `standardised` (a
population's). `records`, `units`, `landmark` and `forecast` read the subjects whom they concern. `draws` and `history`
give their θ and b_i. `predictor` turns those into markers, and `curves` into risks.
"""
