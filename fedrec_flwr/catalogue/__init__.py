"""One shared catalogue from the members' own items files. No interaction is read."""
