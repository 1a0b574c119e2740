"""`python -m fedrec_flwr` is `fedrec`."""

from fedrec_flwr.cli.main import main

main()
