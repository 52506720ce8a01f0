"""The environment stepping loop that training and evaluation share."""
