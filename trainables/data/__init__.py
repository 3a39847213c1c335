"""Data sets, the files they come from, and their partitions over nodes."""
