"""From records to a cohort, a vocabulary and tensors."""
