"""Taking results into a campaign: onto the lattice, into the ledger, and past the present fit."""
