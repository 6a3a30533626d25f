"""What the coordinator and the sites share of each analysis, one module an analysis."""
