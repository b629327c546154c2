"""τ, its updates, the searches and the lower bound. This layer sees arrays only."""
