"""Laying out a plan so that hundreds of steps can be judged at once."""
