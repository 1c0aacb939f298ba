"""What a method is, and the one trainer that runs any of them."""
