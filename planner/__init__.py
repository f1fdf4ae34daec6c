"""Plans precision and attention for a machine, and says whether a model fits."""
