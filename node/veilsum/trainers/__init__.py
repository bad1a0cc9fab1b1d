"""The private halves of the jobs. Only here are data and torch used."""
