"""The Flower ServerApp: find the clients, run the exchanges, checkpoint, write the run."""
