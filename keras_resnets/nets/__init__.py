"""What a net is: the tables of its variants, its layers, its chain of units, and the Keras model around them."""
