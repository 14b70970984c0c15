"""What both chips need and neither owns."""
