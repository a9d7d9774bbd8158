# One mixture that is invariant to telephone channel and level. EM only initializes fine-tuning, so it is brief.
front_end: {kind: bands}
channel: {kind: varied, copies: 8}
memory: {kind: projection, offsets: [1, -1, -2, -5], dimensions: 24}
mixture: {components: 48, max_frames: 1000000, max_iterations: 8, variance_floor: 0.01}
refinement: {passes: 7, steps: 500, replicas: 2, rate: 0.001, decay: 0.03}
