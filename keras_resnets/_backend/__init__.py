"""What knows TensorFlow, JAX, oneDNN or the hardware."""
