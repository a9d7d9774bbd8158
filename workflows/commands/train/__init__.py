"""`train`: from a corpus or a store to a model.

- `command` resolves the sources, checks them against `limits`, locks the output, runs a trainer and saves the model.
- `gmm` trains mixtures: `first_level` by EM, and then either `shuffle` and `tree`, or `fine_tuning`.
- `adaptation` adapts trained mixtures to new speech.
- `network` trains or adapts a network.
- `local_sgd` is the distributed loop of both `network` and `fine_tuning`.

Every ``build_..._graph`` function returns a lazy Dask value, computes nothing and needs no cluster. The coroutines
around them only report progress, write checkpoints, and decide whether another graph is needed.
"""
