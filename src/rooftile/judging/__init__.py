"""`rooftile judge`: verdicts and fair times for other people's kernels. docs/judge.md has the method."""
