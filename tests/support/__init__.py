"""What the tests share. Nothing here is part of the product."""
