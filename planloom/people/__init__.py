"""What people are asked, and what they are told in words that code writes."""
