"""The pages that say how a project stands: incidents, the dashboard and their banners."""
