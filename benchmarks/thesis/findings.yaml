# What docs/thesis.md reports of the systems. That page has the command.
variables:
  train:
  test:
  directory: runs/findings
folder: $directory
steps:
  - do: thesis
    source: $train
    test: $test
    size:
      systems: [lsf, mfcc, delta, linear, codebook]
      tables: {mixture.tolerance: 1.0e-3}
      figures: {mixture.components: 32}
      test_stride: 1
      full: [8, 32]
      diagonal: [32, 128]
      frames_per_parameter: []
      spans: []
      paper_spans: [8]
      trees: {memory.children: 4, memory.fuzziness: 2, memory.tolerance: 1.0e-2}
      levels: 2
      long_steps: []
      variations: {memory.heads.gain.min_flatness: [0, 0.8]}
      certainty: null
