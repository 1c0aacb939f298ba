"""References, and how well latents match them."""
