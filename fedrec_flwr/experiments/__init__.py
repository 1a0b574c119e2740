"""Jobs made of several runs."""
