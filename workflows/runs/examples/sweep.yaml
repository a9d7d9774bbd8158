# Train four small trees on one feature store, and score them.
#   highband run sweep --set train=corpus/train --set test=corpus/test
variables:
  train:
  test:
  folder: runs/sweep
folder: $folder
steps:
  - {do: prepare, name: features, corpus: $train, recipe: demo}
  - do: train
    name: trees
    source: features
    held_out: $test
    sweep:
      memory.children: [2, 3]
      memory.step: [2, 4]
  - {do: evaluate, name: scores, corpus: $test, model: [trees, default]}
