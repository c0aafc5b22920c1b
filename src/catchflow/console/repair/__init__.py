"""The pages that resume and correct runs."""
