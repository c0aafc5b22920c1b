"""Installing, extending, serving, securing and observing a deployment."""
