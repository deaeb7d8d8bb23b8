"""Lets a Salt master use muster: an external pillar, a master top and a runner."""
