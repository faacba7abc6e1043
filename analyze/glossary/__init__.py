"""How a parallel corpus translates its terms, and where it departs from a glossary."""
