"""One image: how it is decoded and resized, and how it is recognised. Nothing here knows a label or a net."""
