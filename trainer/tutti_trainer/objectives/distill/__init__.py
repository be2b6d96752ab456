"""Distillation: from a teacher's distributions if its weights are here, and from its answers if it is served."""
