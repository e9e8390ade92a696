"""Many runs that share a teacher and a comparator, and their report."""
