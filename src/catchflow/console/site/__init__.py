"""What every page relies on: rendering, links, forms and their answers, and refusals."""
