"""What Catchflow's workflows, activities and clients agree on, and small helpers for Temporal's API."""
