"""The outputs of DFT codes and optimisers: what each run gave, and whether it converged."""
