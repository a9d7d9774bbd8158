# What docs/thesis.md reports of certainty. That page has the command.
variables:
  train:
  test:
  directory: runs/certainty
folder: $directory
steps:
  - do: certainty
    source: $train
    test: $test
    size: {seeds: 1, spans: [8], search_spans: [8]}
