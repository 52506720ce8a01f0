"""`lipo play`: a person plays with a member in the browser. Does not import Ray."""
