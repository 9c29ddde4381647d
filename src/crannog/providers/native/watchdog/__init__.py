"""A process that holds the limits which this host's kernel cannot. It outlives the daemon."""
