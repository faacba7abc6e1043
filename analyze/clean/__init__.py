"""Write a dataset without its suspects."""
