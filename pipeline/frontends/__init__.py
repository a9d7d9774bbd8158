"""Front ends: the features and targets of a system, and the synthesis of speech from estimated targets.

To add one, subclass `base.FrontEnd` in a new file, with a `tag` that recipes will give as its `kind`, and add the
class to `recipe.AnyFrontEnd`. In a package of your own, declare it under that tag in the entry-point group
``highband.front_ends`` instead. Feature stores, training, extension and streams need no other change.
"""
