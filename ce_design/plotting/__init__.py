"""Pictures of designs, domains and fits, with no logic of their own."""
