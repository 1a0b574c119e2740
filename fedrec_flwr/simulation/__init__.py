"""Ways to start a simulation. This package sits above both apps."""

from fedrec_flwr.system.offline import switch_off_reports

switch_off_reports()  # before its modules import Flower
