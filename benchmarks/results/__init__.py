"""How often the findings about a run's result are right. See README.md."""
