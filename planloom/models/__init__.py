"""Talking to chat models: what they are shown, how they are asked, and how their replies are read."""
