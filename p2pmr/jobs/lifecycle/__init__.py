"""A stored job from its submission to its removal, and the checks on who may work on it."""
