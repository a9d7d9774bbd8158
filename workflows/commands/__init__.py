"""One package for each command: its options, its graph builders and its report."""
