"""What analyses share. The folder above holds nothing but analyses."""
