"""The networks that FedAvg trains, as torch modules."""
