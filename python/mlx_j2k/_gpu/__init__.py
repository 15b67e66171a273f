"""What runs a plan on Metal or CUDA."""
