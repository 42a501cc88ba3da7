"""Models that are linear in their coefficients, with exact inputs or noisy ones."""
