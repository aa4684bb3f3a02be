"""`rooftile.problem_from`: a problem that follows from a reference and its operands' declarations."""
