"""A federation of real machines: preparing it, and running its server and its nodes."""

from fedrec_flwr.system.offline import switch_off_reports

switch_off_reports()  # before its modules import Flower
