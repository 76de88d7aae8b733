"""Reading trained weights: from the Hugging Face hub, from PyTorch-named files, and from our own."""
