"""Reading the files that users write: plans, templates and configuration."""
