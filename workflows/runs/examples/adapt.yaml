# Adapt the bundled model to your own wideband recordings, then extend your calls with it.
#   highband run adapt --set wideband=studio --set calls=calls --set output=wide
variables:
  wideband:
  calls:
  output:
  folder: runs/adapt
folder: $folder
steps:
  - {do: train, name: adapted, source: $wideband, from: default}
  - {do: extend, input: $calls, output: $output, model: adapted}
