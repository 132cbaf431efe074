"""The forms of the commands: their state, their controls, their layout and their labels."""
