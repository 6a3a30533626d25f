"""What an operator is shown: a study before it runs, and the ledger afterwards."""
