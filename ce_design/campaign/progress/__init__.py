"""What a campaign's rounds have brought, and whether another one pays."""
