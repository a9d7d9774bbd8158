"""Bandwidth segmentation: finding the passages of a recording that came through a telephone, and extending those.

`features` describes each 20 ms frame, `classifier` converts the features to log odds, and `detector` segments those.
`routing` extends the narrowband passages of one channel and resamples the others, `mixing` joins the two, `tracking`
records their times and bandwidths, and `extender` applies all of that to every channel.
"""
