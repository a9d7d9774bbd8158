# The temporally-extended mixture (thesis Table 5.5), with 120 ms of memory.
# The thesis's own settings are the defaults of `kind: tree`. Those that differ were chosen on development speech.
base: mfcc
memory:
  kind: tree
  levels: 2             # L
  step: 6               # tau, in frames
  children: 6           # J
  fuzziness: 4          # K
  min_flatness: 0.8     # rho_min
  min_rows: null        # N_min; null is Eq. 5.64
  tolerance: 1.0e-2
  beam: 1.0e-2          # also keeps improbable states with huge gains out of the estimate
  back_off: true
  heads:
    # The gain is so skewed that few states pass the flatness test, although it benefits most from memory.
    gain: {children: 12, fuzziness: 8, min_flatness: 0, min_rows: 0, shrinkage: 1000}
