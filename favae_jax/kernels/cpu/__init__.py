"""The forms that a CPU runs: loops that vectorise, and working sets that stay in its cache."""
