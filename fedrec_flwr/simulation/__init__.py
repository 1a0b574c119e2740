"""Ways to start a simulation. They load the two apps by object reference."""
