# The thesis's tables and figures on your corpus. For TIMIT, give the tree's root as both corpora.
#   highband run thesis --set train=corpus/train --set test=corpus/test
variables:
  train:
  test:
  size: quick  # or full
  folder: runs/thesis
folder: $folder
steps:
  - {do: thesis, source: $train, test: $test, size: $size}
