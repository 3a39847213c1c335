"""Problems: each gives gradients and losses for a whole stack of models."""
