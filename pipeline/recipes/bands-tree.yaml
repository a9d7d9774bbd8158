# The temporally-extended mixture on the front end `bands`, which is invariant to telephone channel and level.
front_end: {kind: bands}
channel: {kind: varied, copies: 2}
memory:
  kind: tree
  dimensions: {present: 20, past: 6}
  levels: 2
  step: 2
  children: 4
  fuzziness: 2
  min_flatness: 0
  min_rows: 2000
  tolerance: 1.0e-2
mixture: {components: 32, max_frames: 2000000, max_iterations: 8, variance_floor: 0.01, momentum: 0.9}
spread_factor: 1.6  # a tree's variances are measured on its training speech, so they are too small
