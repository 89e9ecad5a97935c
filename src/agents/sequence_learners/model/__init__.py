"""What both training and the exported controller use. It is copied into the controller, so it imports no Playfield."""
