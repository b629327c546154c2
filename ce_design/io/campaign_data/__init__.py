"""The things that a campaign file holds, in memory and as JSON data."""
