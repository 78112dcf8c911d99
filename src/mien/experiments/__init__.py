"""All that trains more than once: comparisons, ablations and classical baselines."""
