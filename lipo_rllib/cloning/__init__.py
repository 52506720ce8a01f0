"""`lipo clone`: behaviour cloning from recorded episodes. Does not import Ray."""
