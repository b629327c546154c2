"""How wide a model should be: judging given cutoffs, and making a wide fit small."""
