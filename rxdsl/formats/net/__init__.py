"""BioNetGen networks, read as its simulator `run_network` reads them."""
