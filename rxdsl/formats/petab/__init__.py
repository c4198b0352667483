"""PEtab problems, as ordinary experiments and priors."""
