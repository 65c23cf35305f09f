"""What differs between model providers: how a reply ends, streams, and carries structured output."""
