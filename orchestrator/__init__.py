"""Where a sweep runs: Ray start-up, placement, the Tune search, the round driver and the node actors."""
