"""From files to models, with a line for each mistake."""
